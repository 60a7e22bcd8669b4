site_name: omada-jax
site_description: Train image classifiers whose confidence can be trusted
site_dir: build/site
# Every page is a file of its own, so the site also opens from disk. Only its search needs a server.
use_directory_urls: false
watch: [omada_jax]

theme:
  name: material
  font: false  # Otherwise each page fetches fonts from Google.
  palette:
    - { media: "(prefers-color-scheme: light)", scheme: default, primary: white }
    - { media: "(prefers-color-scheme: dark)", scheme: slate, primary: black }
  features: [content.code.copy, navigation.sections, navigation.footer]

extra_css: [site.css]

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [.]
          options:
            heading_level: 3
            show_root_heading: true
            show_root_full_path: false
            show_source: false
            show_attribute_values: false
            show_bases: false
            show_signature_annotations: true
            separate_signature: true
            merge_init_into_class: true
            members_order: source
            show_if_no_docstring: true
            show_docstring_attributes: true
            docstring_section_style: list
            docstring_options: { warn_missing_types: false, warn_unknown_params: false }

markdown_extensions:
  - pymdownx.highlight
  - pymdownx.superfences
  - toc: { permalink: true, toc_depth: 3 }

validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

nav:
  - Home: index.md
  - install.md
  - Tutorials:
      - tutorials/practitioner.md
      - tutorials/researcher.md
  - How to, with photos:
      - Label and review photos: labelling.md
      - Train on photos: photos.md
      - Get a model ready: not_ready.md
      - Make a promise: decisions.md
      - Group photos of one object: groups.md
      - Find wrong labels: audit.md
      - Fine-tune: fine_tuning.md
      - Use another framework's model: other_models.md
      - Export and predict: export.md
      - Serve: serving.md
      - Watch a model in production: production.md
  - How to, in research:
      - Train: training.md
      - Compare methods: compare.md
      - Reproduce the papers: papers.md
      - Train OMADA's generator: generator.md
      - Bring your own generator: own_generator.md
      - Add a method, loss or network: extending.md
      - Test on corrupted images: shift.md
      - Explore in a notebook: notebook.md
      - Launch on many devices: launch.md
  - Reference:
      - Python API: python.md
      - Config keys: config.md
      - Data sources: data.md
      - Images, splits and checks: images.md
      - The report: report.md
      - Metrics: metrics.md
  - Background:
      - Rival methods: rivals.md
      - Beyond the papers: beyond.md
      - Results from scratch: results.md
      - How photos and promises work: how_it_works.md
      - Photos and promises, measured: measured.md
      - Speed: speed.md
