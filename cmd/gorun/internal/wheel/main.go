// Wheel packs one build of gorun as a Python wheel, for pip and uv. The release runs it
// once for each platform:
//
//	go run ./cmd/gorun/internal/wheel BINARY GOOS/GOARCH VERSION DIR
//
// The binary is the wheel's only script, so an installer copies it to the environment's
// bin directory with no Python in front of it.
package main

import (
	"archive/zip"
	"bytes"
	"crypto/sha256"
	"encoding/base64"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"time"
)

// platforms has each build's tags. A static binary suits glibc and musl alike.
var platforms = map[string][]string{
	"linux/amd64":   {"manylinux2014_x86_64", "manylinux_2_17_x86_64", "musllinux_1_1_x86_64"},
	"linux/arm64":   {"manylinux2014_aarch64", "manylinux_2_17_aarch64", "musllinux_1_1_aarch64"},
	"linux/ppc64le": {"manylinux2014_ppc64le", "manylinux_2_17_ppc64le", "musllinux_1_1_ppc64le"},
	"darwin/amd64":  {"macosx_12_0_x86_64"},
	"darwin/arm64":  {"macosx_12_0_arm64"},
}

const metadata = `Metadata-Version: 2.1
Name: gorun-launcher
Version: %s
Summary: Launcher for distributed training, and a replacement for horovodrun and torchrun
`

func main() {
	if len(os.Args) != 5 {
		fmt.Fprintln(os.Stderr, "usage: wheel BINARY GOOS/GOARCH VERSION DIR")
		os.Exit(2)
	}
	if err := write(os.Args[1], os.Args[2], os.Args[3], os.Args[4]); err != nil {
		fmt.Fprintln(os.Stderr, "wheel:", err)
		os.Exit(1)
	}
}

var releaseVersion = regexp.MustCompile(`^(\d+\.\d+\.\d+)(?:-(dev|alpha|beta|rc)\.?(\d+))?$`)

// pythonVersion spells a release's version as PEP 440 does.
func pythonVersion(version string) (string, error) {
	parts := releaseVersion.FindStringSubmatch(version)
	if parts == nil {
		return "", fmt.Errorf("version %q: want the form 1.2.3, or 1.2.3-rc.1 with dev, alpha, beta or rc", version)
	}
	return parts[1] + map[string]string{"dev": ".dev", "alpha": "a", "beta": "b", "rc": "rc"}[parts[2]] + parts[3], nil
}

func write(binary, platform, version, dir string) error {
	tags := platforms[platform]
	if tags == nil {
		return fmt.Errorf("no wheel tag is known for %s", platform)
	}
	version, err := pythonVersion(version)
	if err != nil {
		return err
	}
	program, err := os.ReadFile(binary)
	if err != nil {
		return err
	}
	name := "gorun_launcher-" + version
	about := "Wheel-Version: 1.0\nGenerator: gorun\nRoot-Is-Purelib: false\n"
	for _, tag := range tags {
		about += "Tag: py3-none-" + tag + "\n"
	}
	archive, err := pack(name+".dist-info/RECORD", []file{
		{name + ".data/scripts/gorun", 0o755, program},
		{name + ".dist-info/METADATA", 0o644, fmt.Appendf(nil, metadata, version)},
		{name + ".dist-info/WHEEL", 0o644, []byte(about)},
	})
	if err != nil {
		return err
	}
	return os.WriteFile(filepath.Join(dir, name+"-py3-none-"+strings.Join(tags, ".")+".whl"), archive, 0o644)
}

type file struct {
	path    string
	mode    fs.FileMode
	content []byte
}

// pack returns an archive of the files and of their record. All have one date, so that a
// build's hash in a lock file can be reproduced.
func pack(recordPath string, files []file) ([]byte, error) {
	var record []byte
	for _, f := range files {
		sum := sha256.Sum256(f.content)
		record = fmt.Appendf(record, "%s,sha256=%s,%d\n", f.path, base64.RawURLEncoding.EncodeToString(sum[:]), len(f.content))
	}
	var buffer bytes.Buffer
	archive := zip.NewWriter(&buffer)
	for _, f := range append(files, file{recordPath, 0o644, append(record, recordPath+",,\n"...)}) {
		header := &zip.FileHeader{Name: f.path, Method: zip.Deflate, Modified: time.Date(2020, 1, 1, 0, 0, 0, 0, time.UTC)}
		header.SetMode(f.mode)
		w, err := archive.CreateHeader(header)
		if err != nil {
			return nil, err
		}
		if _, err := w.Write(f.content); err != nil {
			return nil, err
		}
	}
	err := archive.Close()
	return buffer.Bytes(), err
}
