site_name: proxy-audit
use_directory_urls: false  # This lets the site open from the disk.
hooks: [docs/hooks.py]
exclude_docs: |
  /hooks.py
  __pycache__
validation:
  omitted_files: warn
  anchors: warn
theme:
  name: material
  font: false
  features: [navigation.sections, content.code.copy]
markdown_extensions:
  - mkdocs-click
  - pymdownx.superfences
  - toc: {permalink: true, toc_depth: 3}
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options:
            heading_level: 3
            show_root_heading: true
            show_root_full_path: false
            show_source: false
            show_bases: false
            separate_signature: true
            merge_init_into_class: true
            members_order: source
            filters: ["!^_"]
            docstring_section_style: list
            docstring_options: {warn_missing_types: false, returns_multiple_items: false}
nav:
  - Start: [README.md, tutorial.md, no-truth.md, glossary.md]
  - Before training: [probe.md, exact.md, sweep.md]
  - While training: [callback.md, trl.md, gymnasium.md, auditor.md, recipes.md, labels.md, answers.md]
  - Old runs: [logs.md, log-formats.md, compare.md, replay.md]
  - After an alarm: [mlflow.md, oversight.md, evaluation.md, repair.md, gate.md, limits.md, serving.md]
  - Evidence: [method.md, comparison.md, benchmarks.md, papers.md, corrigibility.md]
  - Reference: [reference.md, commands.md, footprint.md, formats.md, CHANGELOG.md]
  - Development: [architecture.md, contributing.md]
