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
  - Concepts:
      - docs/concepts.md
      - docs/transformer-lens.md
  - Tutorials:
      - docs/tutorials/1-signal-to-circuit.md
      - docs/tutorials/2-your-prior-and-model.md
      - docs/tutorials/3-your-csv.md
      - docs/tutorials/4-how-chronos-continues-a-season.md
      - docs/tutorials/5-explain-a-table.md
  - Open a model:
      - docs/how-to/open-a-model.md
      - docs/how-to/other-models.md
      - docs/how-to/train.md
      - docs/how-to/dashboard.md
  - Bring your data:
      - docs/how-to/read-a-file.md
      - docs/how-to/own-tasks.md
  - Find a mechanism:
      - docs/how-to/probes.md
      - docs/how-to/heads.md
      - docs/how-to/patching.md
      - docs/how-to/features.md
  - Get a kernel or a forecast:
      - docs/how-to/kernels.md
      - docs/how-to/forecasts.md
  - Explain a table:
      - docs/how-to/tables.md
  - Make a paper's figure:
      - docs/how-to/sweeps.md
      - docs/how-to/figures.md
  - Findings:
      - docs/findings.md
      - docs/findings/attention.md
      - docs/findings/m3.md
      - docs/findings/reproduction.md
      - docs/benchmarks.md
  - Reference:
      - docs/reference/api.md
      - docs/reference/signatures.md
      - docs/reference/models.md
      - docs/reference/formats.md
      - docs/contributing.md
      - CHANGELOG.md
