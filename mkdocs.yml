site_name: thetahat
theme:
  name: material
  font: false
  features: [content.code.copy, navigation.footer, navigation.sections, search.highlight]
  palette:
    - media: "(prefers-color-scheme)"
      toggle: {icon: material/brightness-auto, name: Switch to light mode}
    - media: "(prefers-color-scheme: light)"
      scheme: default
      toggle: {icon: material/brightness-7, name: Switch to dark mode}
    - media: "(prefers-color-scheme: dark)"
      scheme: slate
      toggle: {icon: material/brightness-4, name: Follow the system}
extra_css: [style.css]
markdown_extensions:
  - pymdownx.highlight
  - pymdownx.superfences
  - toc: {permalink: true}
hooks: [docs/run_tutorials.py]
exclude_docs: |
  *.py
  __pycache__/
validation:
  omitted_files: warn
  anchors: warn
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
            heading_level: 3
            members_order: source
            docstring_options: {warn_missing_types: false}
            filters: ["!^_", "!^(target|solution|dataset|problem|outcome|theta)$"]
nav:
  - index.md
  - Tutorials:
      - tutorials/flood.md
      - tutorials/life-test.md
      - tutorials/dose-response.md
      - tutorials/regression.md
      - tutorials/mixed.md
      - tutorials/series.md
      - tutorials/epidemic.md
      - tutorials/peak.md
      - tutorials/ideas.md
  - Writing a model:
      - model-text.md
      - families.md
      - own-families.md
      - data.md
      - coming-from.md
  - Kinds of model:
      - regression.md
      - latents.md
      - lifetimes.md
      - series.md
      - differential-equations.md
      - spectra.md
  - Results:
      - findings.md
      - intervals.md
      - prediction.md
      - results.md
  - Methods:
      - bayes.md
      - choosing.md
      - information.md
      - audits.md
      - multivariate.md
      - nonparametric.md
  - Reference:
      - api.md
      - limits.md
      - performance.md
      - accuracy.md
      - scale.md
  - Development:
      - architecture.md
      - adding-a-family.md
