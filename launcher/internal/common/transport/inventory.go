package transport

import (
	"cmp"
	"fmt"
	"maps"
	"os"
	"path"
	"runtime"
	"slices"
	"strings"
	"syscall"

	"github.com/gorun/gorun/launcher/internal/common/lookup"
)

// inventoryScript finds out where a host's agent can come from. It forks twice.
// Its arguments are the copy's name and the launcher's own paths.
const inventoryScript = `echo "system $(uname -sm)"
printf 'onpath '; command -v gorun; echo
gorun_dir=gorun-${USER:-$(id -u)}
set -- "${XDG_CACHE_HOME:-$HOME/.cache}/gorun" "${TMPDIR:-/tmp}/$gorun_dir" "/var/tmp/$gorun_dir" "/dev/shm/$gorun_dir"
printf 'place %%s\n' "$@"
for gorun_path do set -- "$@" "$gorun_path"/%s; done
set -- "$@" %s
for gorun_path do
  [ -O "$gorun_path" ] && printf 'mine %%s\n' "$gorun_path"
  [ -f "$gorun_path" ] && [ -x "$gorun_path" ] && printf 'runs %%s\n' "$gorun_path"
done
stat -c 'stat %%f %%u %%s %%Y %%n' -- "$@" 2>/dev/null; true`

// An inventory is what a host has that bears on where its agent comes from.
type inventory struct {
	system string   // as "uname -sm" prints it
	onPath string   // the gorun on its PATH
	places []string // directories for copies, best first
	files  map[string]remoteFile
}

// remoteFile is what is known of a path. Where "stat" has no -c, as on macOS, only the fields mine
// and runs are set.
type remoteFile struct {
	mine, runs  bool
	mode, owner uint32
	size, mtime int64
}

// openToAll reports whether any user could replace it, or what is in it.
func (f remoteFile) openToAll() bool {
	return f.mode&0o002 != 0 && f.mode&syscall.S_ISVTX == 0 && f.mode&syscall.S_IFMT != syscall.S_IFLNK
}

func (b *binary) inventoryScript() string {
	return fmt.Sprintf(inventoryScript, b.name, Quote(slices.Sorted(maps.Keys(b.owners))))
}

func parseInventory(output string) inventory {
	s := inventory{files: map[string]remoteFile{}}
	for line := range strings.SplitSeq(output, "\n") {
		kind, value, _ := strings.Cut(line, " ")
		switch file := s.files[value]; kind {
		case "system":
			s.system = value
		case "onpath":
			s.onPath = value
		case "place":
			if path.IsAbs(value) && !slices.Contains(s.places, value) {
				s.places = append(s.places, value)
			}
		case "mine", "runs":
			file.mine, file.runs = file.mine || kind == "mine", file.runs || kind == "runs"
			s.files[value] = file
		case "stat":
			fields := strings.SplitN(value, " ", 5)
			name := fields[len(fields)-1]
			file = s.files[name]
			if _, err := fmt.Sscanf(value, "%x %d %d %d", &file.mode, &file.owner, &file.size, &file.mtime); err == nil {
				s.files[name] = file
			}
		}
	}
	return s
}

// foreign reports whether the host is known to be unable to run this binary.
func (s inventory) foreign() bool {
	system := strings.NewReplacer("x86_64", "amd64", "aarch64", "arm64", "i686", "386").Replace(strings.ToLower(s.system))
	return system != "" && system != runtime.GOOS+" "+runtime.GOARCH
}

// mayHaveOwn reports whether the launcher's own path holds a program of the
// right size that no stranger on that host can have put there.
func (s inventory) mayHaveOwn(b *binary) bool {
	for name, owner := range b.owners {
		file := s.files[name]
		if file.mode == 0 { // no stat
			continue
		}
		if file.openToAll() || !file.mine && file.owner != 0 && file.owner != owner {
			return false
		}
	}
	file := s.files[b.path]
	return file.runs && (file.size == b.info.Size() || file.mode == 0 && file.mine)
}

// hasOwn reports whether that program also has the launcher's date, as on a
// shared file system, from one package or in one container image.
func (s inventory) hasOwn(b *binary) bool {
	return s.mayHaveOwn(b) && s.files[b.path].mtime == b.info.ModTime().Unix()
}

// hasCopy reports whether dir is private and holds a copy of b that was verified
// and has not been written to since.
func (s inventory) hasCopy(b *binary, dir string) bool {
	d, f := s.files[dir], s.files[dir+"/"+b.name]
	return d.mine && d.mode&(syscall.S_IFMT|0o022) == syscall.S_IFDIR &&
		f.mine && f.runs && f.mode&(syscall.S_IFMT|0o222) == syscall.S_IFREG &&
		f.size == b.copied.size && f.mtime == verifiedTime
}

// ready returns the path of an agent that needs no verifying, or "".
func (s inventory) ready(b *binary) string {
	if s.hasOwn(b) {
		return b.path
	}
	for _, dir := range s.places {
		if s.hasCopy(b, dir) {
			return dir + "/" + b.name
		}
	}
	return ""
}

// installed falls back on the host's own gorun, whose version the agents'
// protocol checks. Without one it returns why that was needed.
func (s inventory) installed(why error) (string, error) {
	if s.onPath == "" {
		return "", why
	}
	return s.onPath, nil
}

// CachedCopy returns the verified copy of Self in this machine's cache, or "".
func (c Config) CachedCopy() string {
	in := newInstaller(c)
	defer in.close()
	b, err := in.binary()
	if err != nil || c.DisableCache {
		return ""
	}
	dir := cmp.Or(lookup.Value(c.Environ, "XDG_CACHE_HOME"), lookup.Value(c.Environ, "HOME")+"/.cache") + "/gorun"
	here, name := inventory{files: map[string]remoteFile{}}, dir+"/"+b.name
	for _, name := range []string{dir, name} {
		if info, err := os.Lstat(name); err == nil {
			stat := info.Sys().(*syscall.Stat_t)
			here.files[name] = remoteFile{mine: int(stat.Uid) == os.Getuid(), runs: lookup.Executable(name),
				mode: uint32(stat.Mode), size: info.Size(), mtime: info.ModTime().Unix()}
		}
	}
	if !path.IsAbs(dir) || !here.hasCopy(b, dir) {
		return ""
	}
	return name
}
