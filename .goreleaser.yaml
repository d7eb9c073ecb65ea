# Builds the archives, packages, wheels and checksums into dist/release; see docs/install.md.
version: 2
project_name: gorun
dist: dist/release

env:
  - CGO_ENABLED=0

before:
  hooks:
    - mkdir -p dist/share
    - go build -trimpath -o dist/share/gorun ./cmd/gorun
    - go build -trimpath -o dist/share/wheel ./cmd/gorun/internal/wheel
    - sh -ec 'cd dist/share; ./gorun --man-page >gorun.1; gzip -9nfk gorun.1'
    - sh -ec 'cd dist/share; for shell in bash zsh fish; do ./gorun --completion $shell >gorun.$shell; done'

builds:
  - main: ./cmd/gorun
    targets: [linux_amd64, linux_arm64, linux_ppc64le, darwin_amd64, darwin_arm64]
    flags: [-trimpath]
    # urfave/cli's Markdown converter is unused, and slows every process's start.
    tags: [urfave_cli_no_docs]
    ldflags: ["-s -w -X main.releaseVersion={{ .Version }}"]
    mod_timestamp: "{{ .CommitTimestamp }}"
    hooks:
      post: dist/share/wheel "{{ .Path }}" {{ .Os }}/{{ .Arch }} {{ .Version }} dist/release

snapshot:
  version_template: "{{ incpatch .Version }}-dev.{{ .Timestamp }}"

archives:
  - name_template: "gorun_{{ .Version }}_{{ .Os }}_{{ .Arch }}"
    wrap_in_directory: true
    files:
      - README.md
      - docs/*.md
      - examples/*.*
      - { src: dist/share/gorun.1, dst: man/gorun.1 }
      - { src: dist/share/gorun.bash, dst: completions/gorun.bash }
      - { src: dist/share/gorun.zsh, dst: completions/_gorun }
      - { src: dist/share/gorun.fish, dst: completions/gorun.fish }

nfpms:
  - formats: [deb, rpm]
    description: Launcher for distributed training, and a replacement for horovodrun
    maintainer: The gorun project
    section: science
    contents:
      - { src: README.md, dst: /usr/share/doc/gorun/README.md }
      - { src: docs, dst: /usr/share/doc/gorun/docs, type: tree }
      - { dst: /usr/share/doc/gorun, type: dir }
      - { src: dist/share/gorun.1.gz, dst: /usr/share/man/man1/gorun.1.gz }
      - { src: dist/share/gorun.bash, dst: /usr/share/bash-completion/completions/gorun }
      - { src: dist/share/gorun.fish, dst: /usr/share/fish/vendor_completions.d/gorun.fish }
      - { src: dist/share/gorun.zsh, dst: /usr/share/zsh/vendor-completions/_gorun, packager: deb }
      - { src: dist/share/gorun.zsh, dst: /usr/share/zsh/site-functions/_gorun, packager: rpm }

checksum:
  name_template: checksums.txt
  extra_files:
    - glob: dist/release/*.whl

# Nothing is published from here.
changelog:
  disable: true
release:
  disable: true
