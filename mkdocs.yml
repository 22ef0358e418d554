site_name: phase-memory
site_description: Policy, review, redaction and audit for the long-term memory of AI agents
site_dir: build/site
use_directory_urls: false  # so that the pages also open straight from the folder

theme:
  name: material
  font: false  # nothing is loaded from other hosts
  features: [content.code.copy, navigation.footer, navigation.sections, search.highlight]

plugins: [search]
hooks: [scripts/site_hooks.py]

markdown_extensions:
  - pymdownx.highlight
  - pymdownx.superfences
  - toc: { permalink: true }

# With --strict, each of these fails the build.
validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

nav:
  - Overview: index.md
  - tutorial.md
  - concepts.md
  - Govern your memory:
      - guides/scan.md
      - guides/adopting.md
      - guides/langgraph.md
      - guides/mem0.md
      - guides/openai-agents.md
      - guides/markdown.md
      - guides/mcp.md
      - guides/vector-stores.md
      - guides/service.md
      - guides/rollout.md
  - Decide what agents see:
      - guides/recall.md
      - guides/policy.md
      - guides/scrubbing.md
  - Operate:
      - guides/reviews.md
      - guides/poisoning.md
      - guides/erasure.md
      - guides/production.md
      - guides/audit.md
  - Extend:
      - guides/plugins.md
  - Reference:
      - reference/python.md
      - reference/cli.md
      - reference/config.md
      - reference/http.md
      - reference/records.md
      - reference/formats.md
  - Background:
      - security.md
      - performance.md
      - architecture.md
