site_name: thetahat
theme: readthedocs
exclude_docs: "*.py"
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
  - Models:
      - model-text.md
      - regression.md
      - families.md
      - own-families.md
      - spectra.md
      - data.md
      - latents.md
      - lifetimes.md
      - differential-equations.md
      - series.md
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
      - coming-from.md
      - api.md
      - limits.md
      - performance.md
      - scale.md
  - Development:
      - architecture.md
      - adding-a-family.md
