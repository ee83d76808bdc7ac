import os

import hotscope

getenv = hotscope.tracked(os.getenv)


@hotscope.trace_cache
def greeting():
    return "hallo" if getenv("APP_LANG") == "de" else "hello"


greeting()
os.environ["APP_LANG"] = "de"
print(greeting())  # hallo
