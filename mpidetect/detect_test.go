package mpidetect

import (
	"context"
	"errors"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"github.com/gorun/gorun/test/cluster"
)

// write makes an executable file and its directories.
func write(t *testing.T, path, content string) string {
	t.Helper()
	if err := errors.Join(os.MkdirAll(filepath.Dir(path), 0o755), os.WriteFile(path, []byte(content), 0o755)); err != nil {
		t.Fatal(err)
	}
	return path
}

// compile builds C source into path.
func compile(t *testing.T, path, source string, flags ...string) string {
	t.Helper()
	gcc := exec.Command(cluster.Program(t, "gcc"), append([]string{"-xc", "-", "-xnone", "-o", write(t, path, ""), "-Wl,--no-as-needed"}, flags...)...)
	gcc.Stdin = strings.NewReader(source)
	if out, err := gcc.CombinedOutput(); err != nil {
		t.Fatalf("%v: %s", err, out)
	}
	return path
}

func system(environ ...string) System {
	return System{Environ: append([]string{"PATH=/usr/bin:/bin"}, environ...)}
}

func TestBanners(t *testing.T) {
	const hydra = "HYDRA build details:\n    Version:      3.3.2\n    Release Date: today\n    CC: gcc "
	for banner, want := range map[string]string{
		"mpirun (Open MPI) 3.1.6\n\nReport bugs":                     "Open MPI 3.1.6",
		"mpirun (Open MPI) 4.1.5rc2\r\n":                             "Open MPI 4.1.5rc2",
		"mpiexec (OpenRTE) 4.0.3":                                    "Open MPI 4.0.3",
		"hwloc 2.1: no MPICH here\nmpirun (Open MPI) 5.0.1\nwarning": "Open MPI 5.0.1",
		"mpirun (IBM Spectrum MPI) 10.3.1.03rtm0":                    "Spectrum MPI 10.3.1.03rtm0",
		"mpirun (Open MPI) 4.0.1, package: IBM Spectrum MPI":         "Spectrum MPI",
		hydra:                           "MPICH 3.3.2",
		"HYDRA build details:":          "MPICH",
		hydra + "-I/src/MVAPICH2-2.3.7": "MVAPICH 3.3.2",
		"Intel(R) MPI Library for Linux* OS, Version 2019 Update 7 Build 20200312": "Intel MPI 2019",
		"a warning\nmpiexec version 1.8.0 revision 0a1b built Jan 1":               "Cray PALS 1.8.0",
		"MPT: libxmpi.so 'HPE MPT 2.18'":                                           "",
		"mpirun: error while loading libopen-rte.so.40":                            "",
	} {
		got := ""
		if m := recognise("p", banner); m != nil {
			got = strings.TrimSuffix(m.String(), " (p)")
		}
		if got != want {
			t.Errorf("%q is %q, want %q", banner, got, want)
		}
	}
}

func TestDetectPrefersMpirunToMpiexec(t *testing.T) {
	early, late := t.TempDir(), t.TempDir()
	s := system("PATH=" + early + ":" + late)
	if _, err := s.Detect(t.Context(), ""); !errors.Is(err, ErrNoMpirun) {
		t.Errorf("with neither: %v", err)
	}
	for _, path := range []string{early + "/mpiexec", late + "/mpirun"} {
		write(t, path, "#!/bin/sh\necho 'mpirun (Open MPI) 4.1.4' >&2")
		if m, err := s.Detect(t.Context(), ""); err != nil || m.Path != path {
			t.Errorf("found %v, %v; want %s", m, err, path)
		}
	}
}

func TestDetectShowsWhatItFound(t *testing.T) {
	for script, want := range map[string]string{
		"#!/bin/sh\necho 'no libfoo.so' >&2; exit 127":             `failed (exit status 127); it printed "no libfoo.so"`,
		"#!/bin/sh\necho 'mpirun (Open MPI) 4.1.4'; kill -SEGV $$": "failed (signal: segmentation fault",
		"#!/bin/sh\necho SuperMPI; echo '  1.0'":                   `is not an MPI that gorun knows; it printed "SuperMPI 1.0"`,
		"#!/bin/sh\nyes | head -c 1000000":                         `it printed "y y y`,
		"#!/no/such/shell":                                         "no such file",
	} {
		_, err := system().Detect(t.Context(), write(t, t.TempDir()+"/mpirun", script))
		if err == nil || !strings.Contains(err.Error(), want) || len(err.Error()) > 500 {
			t.Errorf("%q gave %v, want %q", script, err, want)
		}
	}
	if _, err := system().Detect(t.Context(), "/no/mpirun"); err == nil || errors.Is(err, ErrNoMpirun) {
		t.Errorf("a missing file gave %v", err)
	}
}

func TestDetectGivesUpOnAHungMpirun(t *testing.T) {
	mpirun := write(t, t.TempDir()+"/mpirun", "#!/bin/sh\nsleep 600; :")
	ctx, cancel := context.WithTimeout(t.Context(), 50*time.Millisecond)
	defer cancel()
	if _, err := system().Detect(ctx, mpirun); !errors.Is(err, context.DeadlineExceeded) {
		t.Errorf("got %v", err)
	}
}

func TestCache(t *testing.T) {
	dir := t.TempDir()
	install := func(version string) {
		compile(t, dir+"/bin/mpirun", `#include <stdio.h>
			int main(void) { fputc('.', fopen("`+dir+`/probes", "a")); puts("mpirun (Open MPI) `+version+`"); }`)
	}
	s := system("HOME="+dir, "PATH="+dir+"/bin")
	check := func(when string, s System, version string, probes int) {
		t.Helper()
		m, err := s.Detect(t.Context(), "")
		if got := len(readText(dir + "/probes")); err != nil || m.Version != version || got != probes {
			t.Errorf("%s: %v, %v after %d probes; want %s after %d", when, m, err, got, version, probes)
		}
	}
	install("4.1")
	check("at first", s, "4.1", 1)
	check("again", s, "4.1", 1)
	check("without the cache", System{Environ: s.Environ, DisableCache: true}, "4.1", 2)
	install("5.0")
	check("after an upgrade", s, "5.0", 3)
	write(t, list(dir+"/.cache/gorun", "*")[0], "mpirun (Open MPI) 3")
	check("after a short write", s, "5.0", 4)
	check("with other libraries", s.with("LD_LIBRARY_PATH", "/x"), "5.0", 5)
	check("with no place for it", s.with("HOME", dir+"/probes"), "5.0", 6)
}

func TestRealMPIs(t *testing.T) {
	want := map[cluster.MPI]struct {
		family Family
		major  int
	}{
		cluster.OpenMPI4: {OpenMPI, 4}, cluster.OpenMPI5: {OpenMPI, 5}, cluster.MPICH3: {MPICH, 3},
		cluster.MPICH5: {MPICH, 5}, cluster.MVAPICH: {MVAPICH, 4}, cluster.IntelMPI: {Intel, 2021},
	}
	s := system("HOME="+t.TempDir(), "OPAL_PREFIX=/opt/ibm/spectrum_mpi")
	launchers := map[cluster.MPI]*Mpirun{}
	for mpi, want := range want {
		m, err := s.Detect(t.Context(), mpi.Mpirun(t))
		if err != nil || m.Family != want.family || m.major() != want.major {
			t.Fatalf("%s is %v, %v", mpi, m, err)
		}
		launchers[mpi] = m
	}
	usesHydra := func(mpi cluster.MPI) bool { return want[mpi].family == MPICH || want[mpi].family == MVAPICH }
	for mpi, want := range want {
		program := filepath.Join(t.TempDir(), "sum")
		mpi.Compile(t, program)
		p := s.Inspect([]string{program})
		if p.Evidence != Certain || p.Library.Family != want.family || p.Library.PMI1 != (want.family != OpenMPI) {
			t.Fatalf("the program of %s is %+v, with %#v", mpi, p, p.Library)
		}
		for other, m := range launchers {
			if got := m.Fits(p.Library); got != (other == mpi || usesHydra(other) && usesHydra(mpi)) {
				t.Errorf("%s fits %s: %v", other, mpi, got)
			}
		}
		if own := s.Match(t.Context(), p.Library, nil); own == nil || resolve(own.Path) != resolve(mpi.Mpirun(t)) {
			t.Errorf("the own mpirun of %s is %v", mpi, own)
		}
	}
}

func TestLeftovers(t *testing.T) {
	dir := t.TempDir()
	binary := &Mpirun{Path: write(t, dir+"/ompi/bin/mpirun", "\x7fELF")}
	script := &Mpirun{Path: write(t, dir+"/site/mpirun", "#!/bin/sh")}
	library := &Library{Name: "libmpi.so.40", Path: write(t, dir+"/ompi/lib/libmpi.so.40", "")}
	if err := os.Symlink("ompi", dir+"/link"); err != nil {
		t.Fatal(err)
	}
	for _, test := range []struct {
		root    string
		mpirun  *Mpirun
		library *Library
		stale   bool
	}{
		{"/ompi", binary, nil, false},
		{"/link/", binary, library, false},
		{"/omp", binary, nil, true},
		{"/spectrum", nil, library, true},
		{"/spectrum", script, nil, false},
		{"/spectrum", nil, nil, false},
	} {
		root := dir + test.root
		var want []string
		if test.stale {
			want = []string{"MPI_ROOT", "OPAL_LIBDIR", "OPAL_PREFIX"}
		}
		got := system("OPAL_PREFIX="+root, "MPI_ROOT="+root, "OPAL_LIBDIR="+root+"/lib").Leftovers(test.mpirun, test.library)
		if diff := cmp.Diff(want, got); diff != "" {
			t.Errorf("%+v: %s", test, diff)
		}
	}
}
