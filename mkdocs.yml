site_name: veilmatch
site_dir: build/site
use_directory_urls: false
theme:
  name: material
  font: false  # The theme would otherwise load its fonts from another host.
  features: [navigation.sections, content.code.copy]
plugins: [search]
markdown_extensions:
  - pymdownx.superfences
  - toc: {permalink: true, toc_depth: 3}
validation:
  omitted_files: warn
  anchors: warn
nav:
  - index.md
  - Tutorials:
      - tutorials/first-verification.md
      - tutorials/door.md
      - tutorials/two-administrators.md
      - tutorials/leaver.md
      - tutorials/audit.md
  - How-to guides:
      - how-to/collections.md
      - how-to/photos.md
      - how-to/search.md
      - how-to/groups.md
      - how-to/gateway.md
      - how-to/browser.md
      - how-to/tokens.md
      - how-to/console.md
      - how-to/people.md
      - how-to/access.md
      - how-to/running.md
      - how-to/backups.md
      - how-to/secrets.md
      - how-to/theft.md
      - how-to/upgrading.md
      - how-to/simulating.md
      - how-to/auditing.md
      - how-to/plugins.md
      - how-to/measuring.md
      - how-to/reproducing.md
      - how-to/contributing.md
  - Reference:
      - reference/glossary.md
      - reference/commands.md
      - reference/python.md
      - reference/http.md
      - reference/settings.md
      - reference/grpc.md
      - reference/limits.md
      - reference/files.md
      - reference/adversaries.md
      - reference/results.md
      - Specifications:
          - specification/protocol.md
          - specification/schemes.md
          - specification/aggregates.md
          - specification/formats.md
          - specification/photo-check.md
  - Explanation:
      - explanation/how-it-works.md
      - explanation/choosing.md
      - explanation/storage.md
      - explanation/sealed-samples.md
      - explanation/threat-model.md
      - explanation/audit-method.md
