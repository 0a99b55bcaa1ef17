# Read by Zensical. `zensical build --strict` fails on a broken link or anchor.
site_name: spatialnp_py
site_description: Multivariate sign and rank methods in Python
exclude_docs: hooks/

theme:
  font: false
  features: [content.code.copy, navigation.sections]
extra_css: [style.css]

markdown_extensions:
  - l2m4m:LaTeX2MathMLExtension
  - pymdownx.superfences
  - toc: {permalink: true, toc_depth: 3}

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options:
            docstring_style: numpy
            docstring_section_style: list
            extensions: [docs/hooks/shared_keywords.py]
            filters: ["!^_"]
            heading_level: 3
            separate_signature: true
            show_bases: false
            show_root_full_path: false
            show_root_heading: true
            show_source: false

nav:
  - Getting started: index.md
  - Tutorial: tutorial.md
  - Guides:
      - Tests: tests.md
      - Sphericity, scatter and normality: sphericity.md
      - Repeated measures: repeated.md
      - Planning a study: planning.md
      - Confidence regions: regions.md
      - Regression: regression.md
      - Formulas: formulas.md
      - Scores, location and shape: estimates.md
      - Principal components: pca.md
      - Outliers: outliers.md
      - Classification: classification.md
      - ICS and CCA: models.md
  - Coming from R:
      - Migrating: migrating.md
      - Differences: differences.md
      - Validating in your CI: validation.md
      - The R bridge: rbridge.md
  - Evidence:
      - Parity: parity.md
      - Performance: performance.md
      - Calibration: calibration.md
      - Coverage: evidence/coverage.md
      - Marginal means: evidence/marginal-means.md
      - Sphericity: evidence/sphericity.md
      - Normality: evidence/normality.md
      - Outlier flags: evidence/outliers.md
      - Classification: evidence/classification.md
      - Missing cells: evidence/missing.md
      - Dimensions: evidence/dimensions.md
      - PCA methods: evidence/pca.md
      - Lagged pairs: evidence/lags.md
      - The papers' tables: papers.md
  - Reference:
      - Methods: methods.md
      - API: api.md
      - Contributing: contributing.md
