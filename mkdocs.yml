site_name: satseg
strict: true
theme:
  name: readthedocs
  highlightjs: false # it would come from a CDN
extra_css: [tables.css]
hooks: [docs/hooks.py]
exclude_docs: |
  hooks.py
  __pycache__/
validation:
  omitted_files: warn
  anchors: warn
markdown_extensions: [fenced_code, tables]
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [src]
          options:
            show_root_heading: true
            show_root_full_path: false
            show_source: false
            show_bases: false
            separate_signature: true
            members_order: source
            heading_level: 3
nav:
  - index.md
  - quickstart.md
  - Guides:
      - data.md
      - looking.md
      - training.md
      - maps.md
      - objects.md
      - ensembles.md
      - long-jobs.md
      - dstl.md
      - python.md
  - Reference:
      - reference/commands.md
      - reference/config.md
      - reference/api.md
  - About:
      - accuracy.md
      - performance.md
      - limits.md
      - architecture.md
      - contributing.md
