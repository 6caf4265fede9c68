site_name: tcgen05
site_description: A toolkit for hand-written NVIDIA tensor-core kernels
site_dir: build/site
use_directory_urls: false  # so that the built site opens from a folder, with no server
strict: true
validation:
  omitted_files: warn
  unrecognized_links: warn
  anchors: warn
hooks: [docs/generated_pages.py]
exclude_docs: |
  *.py
  __pycache__/
not_in_nav: source/**

theme:
  name: material
  font: false
  features: [content.code.copy, navigation.footer, navigation.sections, navigation.tabs, search.highlight]
  palette:
    - {media: "(prefers-color-scheme: light)", scheme: default, primary: teal}
    - {media: "(prefers-color-scheme: dark)", scheme: slate, primary: teal}

extra_css: [wide.css]

markdown_extensions:
  - pymdownx.highlight
  - pymdownx.superfences
  - toc: {permalink: true, toc_depth: 3}

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [.]
          options:
            docstring_style: null
            extensions: [docs/configuration_fields.py]
            filters: ["!^_"]
            inherited_members: true
            merge_init_into_class: true
            preload_modules: [descriptors, tmem]  # tcgen05 exports some of their names
            separate_signature: true
            show_bases: false
            show_root_heading: true
            show_signature_annotations: true
            show_source: false
            show_symbol_type_heading: true

nav:
  - Start:
      - index.md
      - getting-started.md
      - examples.md
      - glossary.md
  - Check a program:
      - virtual-gpu.md
      - simulator.md
      - findings.md
      - simulator-inspecting.md
      - simulator-model.md
  - Write a kernel:
      - guide.md
      - pipeline.md
      - descriptors.md
      - tmem.md
      - intrinsics.md
      - ptx.md
      - runtime.md
  - Multiply:
      - gemm.md
      - fp8.md
      - block-scaled.md
      - grouped.md
      - serving.md
      - kernels.md
  - Evidence:
      - evidence.md
      - new-gpu.md
      - performance.md
      - simulator-evidence.md
      - coverage.md
  - Reference:
      - reference/commands.md
      - reference/descriptors.md
      - reference/tmem.md
      - reference/tcgen05.md
      - reference/ptx.md
      - reference/pipeline.md
      - reference/runtime.md
      - reference/sim.md
      - reference/gemm.md
      - reference/kernels.md
  - Contribute:
      - architecture.md
