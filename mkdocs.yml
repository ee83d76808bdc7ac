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
  - How to:
      - audit.md
      - tracking.md
      - caches.md
      - migrating.md
      - options.md
      - variables.md
      - carrying.md
      - external.md
      - debugging.md
      - jax.md
      - torch.md
      - tensorflow.md
      - tracing.md
      - c-api.md
      - checkpoints.md
      - preemption.md
  - Reference: [reference.md, performance.md, cores.md]
  - Internals: [architecture.md, development.md]
