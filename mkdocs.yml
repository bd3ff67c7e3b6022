site_name: potfit
strict: true
use_directory_urls: false
hooks: [docs/tools/links.py]
exclude_docs: /tools/
validation:
  omitted_files: warn
  unrecognized_links: warn
  anchors: warn
theme:
  name: material
  font: false
  features: [navigation.sections, navigation.footer, content.code.copy, search.highlight]
extra_css: [site.css]
markdown_extensions:
  - tables
  - pymdownx.superfences
  - toc: {permalink: true, toc_depth: 2}
nav:
  - Start: [index.md, install.md, tutorial.md]
  - How to:
      - training_set.md
      - grow.md
      - data.md
      - audit.md
      - models.md
      - fitting.md
      - report.md
      - errors.md
      - stability.md
      - properties.md
      - export.md
      - fine_tuning.md
      - charges.md
      - thermodynamics.md
      - controls.md
      - gpu.md
      - clusters.md
      - own_models.md
      - coming_from.md
  - Understand:
      - network.md
      - fast_models.md
      - physics.md
      - uncertainty.md
      - engine.md
      - conventions.md
      - pitfalls.md
      - glossary.md
  - Look up:
      - settings.md
      - commands.md
      - api.md
      - learn.md
      - formats.md
      - limits.md
      - troubleshooting.md
      - performance.md
      - architecture.md
