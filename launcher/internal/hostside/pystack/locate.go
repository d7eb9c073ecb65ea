package pystack

import (
	"debug/elf"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path"
	"strconv"
	"strings"
	"sync"
)

// ErrNotPython means that no CPython runs in a process.
var ErrNotPython = errors.New("not a Python program")

// A binary is an executable or library that holds an interpreter. Addresses
// count from the start of its first mapping.
type binary struct {
	runtime, codeType uint64
	// version is where Py_Version lies. Before 3.11 there is none, and minor is set.
	version uint64
	minor   int
}

// binaries remembers each file's *binary or error by device and inode, as the
// ranks of a host share one Python, which may be on a slow file system.
var binaries sync.Map

// locate finds the interpreter in the process at dir, and its address there.
func locate(dir string) (b *binary, base uint64, err error) {
	exe, err := os.Readlink(dir + "/exe")
	if err != nil {
		return nil, 0, err
	}
	maps, err := os.ReadFile(dir + "/maps")
	if err != nil {
		return nil, 0, err
	}
	err = ErrNotPython
	for line := range strings.Lines(string(maps)) {
		// A line is "start-end permissions offset device inode path".
		fields := strings.SplitN(line, " ", 6)
		if len(fields) < 6 || strings.Trim(fields[2], "0") != "" {
			continue
		}
		name := strings.TrimSpace(fields[5])
		// These two routes also lead into a container's files.
		file := dir + "/root" + name
		if name == exe {
			file = dir + "/exe"
		} else if !strings.HasPrefix(path.Base(name), "libpython") {
			continue
		}
		load, _ := binaries.LoadOrStore(fields[3]+" "+fields[4]+" "+name, sync.OnceValues(func() (*binary, error) { return readBinary(file) }))
		found, problem := load.(func() (*binary, error))()
		switch {
		case problem == nil:
			start, _, _ := strings.Cut(fields[0], "-")
			base, err = strconv.ParseUint(start, 16, 64)
			return found, base, err
		case errors.Is(problem, fs.ErrNotExist), errors.Is(problem, fs.ErrPermission):
			// That may be true of this process alone, if it has just ended.
			binaries.Delete(fields[3] + " " + fields[4] + " " + name)
			err = fmt.Errorf("cannot open %s", name)
		case !errors.Is(problem, ErrNotPython):
			err = problem
		}
	}
	return nil, 0, err
}

func readBinary(file string) (*binary, error) {
	f, err := elf.Open(file)
	if err != nil {
		return nil, err
	}
	defer func() { _ = f.Close() }()
	var start uint64
	for _, segment := range f.Progs {
		if segment.Type == elf.PT_LOAD {
			start = segment.Vaddr - segment.Off
			break
		}
	}
	symbols, _ := f.DynamicSymbols() // a static program has none
	at := map[string]uint64{}
	for _, s := range symbols {
		if s.Section != elf.SHN_UNDEF && strings.Contains(s.Name, "Py") {
			at[s.Name] = s.Value - start
		}
	}
	b := &binary{runtime: at["_PyRuntime"], codeType: at["PyCode_Type"], version: at["Py_Version"]}
	// Older versions are told apart by a function that each introduced.
	switch {
	case at["Py_Initialize"] == 0:
		return nil, ErrNotPython
	case f.Class != elf.ELFCLASS64 || f.Data != elf.ELFDATA2LSB:
		return nil, errors.New("this Python is not a 64-bit, little-endian one")
	case b.version != 0:
	case at["Py_NewRef"] != 0:
		b.minor = 10
	case at["PyFrame_GetCode"] != 0:
		b.minor = 9
	case at["PyConfig_InitPythonConfig"] != 0:
		b.minor = 8
	default:
		return nil, errors.New("this Python is older than 3.8")
	}
	return b, nil
}
