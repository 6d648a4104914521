site_name: proxy-audit
hooks: [docs/hooks.py]
exclude_docs: |
  /*.py
  __pycache__
validation:
  omitted_files: warn
  anchors: warn
theme:
  name: material
  font: false
  features: [navigation.sections, content.code.copy]
markdown_extensions:
  - pymdownx.superfences
  - toc: {permalink: true, toc_depth: 3}
plugins:
  - search
  - offline
extra:
  homepage: index.html
  polyfills: [iframe-worker.js]
nav:
  - Start: [README.md, tutorial.md, no-truth.md, glossary.md]
  - Before training: [probe.md, exact.md, sweep.md]
  - While training: [callback.md, trl.md, gymnasium.md, auditor.md, recipes.md, labels.md, answers.md, resuming.md]
  - Old runs: [logs.md, log-formats.md, compare.md, replay.md]
  - After an alarm: [mlflow.md, oversight.md, evaluation.md, repair.md, gate.md, limits.md, serving.md]
  - Evidence: [method.md, comparison.md, benchmarks.md, papers.md, corrigibility.md]
  - Reference: [reference.md, commands.md, flags.md, footprint.md, formats.md, CHANGELOG.md]
  - Development: [architecture.md, contributing.md]
