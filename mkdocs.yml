site_name: hotscope
site_dir: build/site
strict: true
hooks: [tools/site_hooks.py]
extra_css: [site.css]
theme:
  name: material
  font: false
  features: [navigation.sections]
markdown_extensions:
  - pymdownx.superfences
  - toc: { permalink: true, toc_depth: 3 }
validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn
nav:
  - index.md
  - tutorial.md
  - Tracing: [tracing.md, caches.md, variables.md, options.md, carrying.md, c-api.md, debugging.md]
  - Existing code: [audit.md, tracking.md, external.md, migrating.md]
  - Frameworks: [jax.md, torch.md, tensorflow.md]
  - Jobs: [checkpoints.md, preemption.md]
  - Reference: [reference.md, performance.md, cores.md]
  - Internals: [architecture.md, development.md]
