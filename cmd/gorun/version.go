package main

import (
	"cmp"
	"fmt"
	"runtime"
	"runtime/debug"
	"strings"
)

// releaseVersion is set through the linker, for a release.
var releaseVersion string

func version() string {
	info, ok := debug.ReadBuildInfo()
	if !ok {
		info = &debug.BuildInfo{}
	}
	number := strings.TrimPrefix(strings.Trim(info.Main.Version, "()"), "v")
	// go install records no revision, but a pseudo-version ends in one.
	commit := "unknown"
	if parts := strings.Split(number, "-"); len(parts) >= 3 {
		commit = parts[len(parts)-1]
	}
	for _, s := range info.Settings {
		if s.Key == "vcs.revision" {
			commit = s.Value
		}
	}
	return fmt.Sprintf("%s (commit %.12s)", cmp.Or(releaseVersion, number, "devel"), commit)
}

func versionLine() string {
	return fmt.Sprintf("gorun %s %s/%s\n", version(), runtime.GOOS, runtime.GOARCH)
}
