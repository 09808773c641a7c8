site_name: sanain_fast
site_description: Fast steerable networks for images and volumes that come in any pose
site_dir: build/site
strict: true
use_directory_urls: false  # so that the site opens from a folder, with no server
exclude_docs: tools/
hooks:
  - docs/tools/outside.py
  - docs/tools/reference.py
watch: [README.md, sanain_fast]

validation:
  links:
    anchors: warn
    unrecognized_links: warn

theme:
  name: material
  font: false
  features: [content.code.copy, navigation.footer, navigation.sections]
extra_css: [style.css]

markdown_extensions:
  - pymdownx.highlight
  - pymdownx.superfences
  - toc:
      permalink: true
      toc_depth: 3

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options:
            docstring_section_style: list
            filters: ["!^_"]
            line_length: 80
            members_order: source
            merge_init_into_class: true
            separate_signature: true
            show_bases: false
            show_labels: false
            show_root_heading: true
            show_signature_annotations: true
            show_source: false

nav:
  - Home: index.md
  - install.md
  - Tutorials:
      - tutorials/classify.md
      - tutorials/segment.md
      - tutorials/network.md
      - tutorials/escnn.md
  - Guides:
      - data.md
      - command.md
      - training.md
      - tasks.md
      - objects.md
      - interface.md
      - groups.md
      - layers.md
      - dense.md
      - escnn.md
      - gpu.md
      - troubleshooting.md
  - Background:
      - method.md
      - benchmarks.md
      - results.md
      - paper.md
      - spectrum.md
  - Reference:
      - reference/flags.md
      - reference/sanain_fast.md
      - reference/nn.md
      - reference/models.md
      - reference/evaluation.md
      - reference/ops.md
      - escnn's names:
          - reference/escnn.md
          - reference/escnn.nn.md
          - reference/escnn.nn.init.md
          - reference/escnn.gspaces.md
          - reference/escnn.group.md
      - run-folder.md
  - Contributing:
      - development.md
      - gpu-kernels.md
