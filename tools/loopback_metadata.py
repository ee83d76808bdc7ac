"""Keeps every process of a development environment away from the clouds' metadata services.

TensorFlow, tf_keras, JAX, google-auth, tensorstore and botocore probe those unasked. make copies
this into each environment that it builds, with a .pth file that imports it at start-up. It is no
part of the package.
"""

import os

# Nothing can listen on port 0.
NOWHERE = "127.0.0.1:0"
DEAD_ENDS = {
    "GCE_METADATA_HOST": NOWHERE,
    "GCE_METADATA_IP": NOWHERE,
    "GCE_METADATA_ROOT": NOWHERE,
    "AWS_EC2_METADATA_SERVICE_ENDPOINT": f"http://{NOWHERE}",
}

for name, dead_end in DEAD_ENDS.items():
    host = os.environ.get(name, "").removeprefix("http://").rpartition(":")[0]
    if host not in ("127.0.0.1", "[::1]", "localhost"):  # or else it is a test's own mock
        os.environ[name] = dead_end
