site_name: evolvesim
site_description: Simulate how a deployed language model evolves as it learns from its mistakes
strict: true
hooks: [scripts/mkdocs_hooks.py]
validation: {anchors: warn, omitted_files: warn, unrecognized_links: warn, absolute_links: warn}
not_in_nav: |
  /files/
  /tests/
theme:
  name: material
  font: false  # The site asks no other host for anything.
  features: [content.code.copy, navigation.footer, navigation.sections, search.highlight]
  palette:
    - {media: "(prefers-color-scheme: light)", scheme: default}
    - {media: "(prefers-color-scheme: dark)", scheme: slate}
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options:
            {heading_level: 3, members_order: source, separate_signature: true, show_root_heading: true,
             show_signature_annotations: true, show_source: false, preload_modules: [strategies]}
markdown_extensions:
  - pymdownx.superfences
  - toc: {permalink: true}
nav:
  - Overview: index.md
  - Tutorial: tutorial.md
  - How-to guides:
      - Install: install.md
      - Decide from your own log: deciding.md
      - Update a classifier: classify.md
      - Correct facts: facts.md
      - Read a report: reports.md
      - Compare strategies: compare.md
      - Search for settings: sweep.md
      - Write a strategy: strategies.md
      - Add a task, scorer, metric or stream: extending.md
      - Simulate your deployment: deployment.md
      - Serve a model: serving.md
      - Resume after a crash: crashes.md
      - Run on a cluster: cluster.md
      - Work from Python: python.md
  - Explanations:
      - How it works: concepts.md
      - Glossary: glossary.md
      - Choosing a strategy: study.md
      - Method: method.md
      - Thumbs, comments and examples: feedback.md
      - Guarded learning: guarded.md
      - A memory of corrections: memory.md
      - Measurements: measurements.md
      - The papers: papers.md
      - How the study was run: study-method.md
      - The dialogue task: dialogue.md
      - Fisher analysis: fisher.md
      - Speed: speed.md
      - Memory use: memory-use.md
      - Architecture: architecture.md
      - Limits: limits.md
  - Reference:
      - Commands: commands.md
      - Config: config.md
      - Python: api.md
      - The strategy interface: strategy-interface.md
      - Logs: logs.md
      - Data: data.md
      - Models: models.md
      - Scorers: scorers.md
      - Saved results: results.md
      - The server: server.md
      - Changelog: CHANGELOG.md
      - Contributing: CONTRIBUTING.md
