# .ci/build_docs.py copies this beside the pages, and builds there.
site_name: PFN Workbench
docs_dir: pages
use_directory_urls: false
strict: true
validation:
  omitted_files: warn
  unrecognized_links: warn
  anchors: warn
not_in_nav: /workbench/
theme:
  name: material
  font: false
  features: [navigation.sections, content.code.copy]
markdown_extensions:
  - pymdownx.highlight
  - pymdownx.superfences
  - toc: {permalink: true}
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [!ENV PROJECT_ROOT]
          options:
            extensions: [griffe_inherited_docstrings]
            heading_level: 3
            show_root_heading: true
            show_root_full_path: false
            show_source: false
            show_bases: false
            show_labels: false
            separate_signature: true
            show_signature_annotations: true
            merge_init_into_class: true
            line_length: 80
            members_order: source
            filters: ["!^_"]
nav:
  - Start: README.md
  - Concepts: docs/concepts.md
  - Tutorials:
      - docs/tutorials/1-signal-to-circuit.md
      - docs/tutorials/2-your-prior-and-model.md
      - docs/tutorials/3-your-csv.md
  - Your data:
      - docs/your-data.md
      - docs/forecasts.md
      - docs/tables.md
      - docs/decoders.md
  - Looking inside:
      - docs/inspect.md
      - docs/dashboard.md
      - docs/notebooks.md
      - docs/probing.md
      - docs/own-tasks.md
      - docs/m3.md
      - docs/heads.md
      - docs/circuits.md
      - docs/features.md
      - docs/figures.md
  - Models:
      - docs/models.md
      - docs/spectral.md
      - docs/other-models.md
      - docs/chronos.md
      - docs/attention.md
  - Results:
      - docs/findings.md
      - docs/benchmarks.md
      - docs/reproduction.md
  - Reference:
      - docs/api.md
      - docs/formats.md
      - docs/contributing.md
      - docs/architecture.md
      - CHANGELOG.md
