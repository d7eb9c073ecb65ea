package sshtrust

import (
	"bufio"
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"

	"github.com/skeema/knownhosts"
	"golang.org/x/crypto/ssh"
	xknownhosts "golang.org/x/crypto/ssh/knownhosts"

	"github.com/gorun/gorun/launcher/internal/common/transport/sshconfig"
)

// These are the reasons for refusing a host's key.
var (
	ErrChanged = errors.New("the host's key has changed")
	ErrRevoked = errors.New("the host's key is revoked")
	ErrShort   = errors.New("the host's RSA key is too short")
	ErrUnknown = errors.New("the host's key is not known, and ssh_config sets StrictHostKeyChecking")
)

// ChangedFrom returns ErrChanged with the FILE:LINE of the key on file.
func ChangedFrom(place string) error { return fmt.Errorf("%w from the one at %s", ErrChanged, place) }

// KnownHosts checks and records host keys. It is safe for concurrent use.
type KnownHosts struct {
	// Unrecorded is told when a new key is accepted but cannot be written down.
	Unrecorded func(error)

	mu       sync.Mutex
	files    map[string]*database     // by list of paths
	accepted map[string]ssh.PublicKey // in this run, by address
}

// Check is what is known about one host.
type Check struct {
	hosts     *KnownHosts
	settings  *sshconfig.Settings
	db        *database
	address   string
	keys      []ssh.PublicKey
	authority bool // a certificate authority vouches for the name
}

// For looks a host up.
func (k *KnownHosts) For(s *sshconfig.Settings) (*Check, error) {
	db, err := k.load(slices.Concat(s.UserKnownHosts, s.GlobalKnownHosts))
	if err != nil {
		return nil, err
	}
	name, port := strings.ToLower(s.Hostname), strconv.Itoa(s.Port)
	if s.HostKeyAlias != "" {
		name, port = strings.ToLower(s.HostKeyAlias), "22" // an alias is filed without a port
	}
	c := &Check{hosts: k, settings: s, db: db, address: net.JoinHostPort(name, port)}
	keys := db.HostKeys(c.address)
	if spelling := db.spellings[name]; len(keys) == 0 && spelling != "" {
		c.address = net.JoinHostPort(spelling, port)
		keys = db.HostKeys(c.address)
	}
	for _, key := range keys {
		if key.Cert {
			c.authority = true
		} else {
			c.keys = append(c.keys, key.PublicKey)
		}
	}
	return c, nil
}

func (k *KnownHosts) load(paths []string) (*database, error) {
	k.mu.Lock()
	defer k.mu.Unlock()
	if k.files == nil {
		k.files, k.accepted = map[string]*database{}, map[string]ssh.PublicKey{}
	}
	id := strings.Join(paths, "\x00")
	if k.files[id] == nil {
		db, err := readDatabase(paths)
		if err != nil {
			return nil, err
		}
		k.files[id] = db
	}
	return k.files[id], nil
}

// database is a set of known_hosts files.
type database struct {
	*knownhosts.HostKeyDB
	// spellings holds the names that the files write with capitals. ssh ignores
	// case and the library does not, so it would take a changed key for a new one.
	spellings map[string]string
}

func readDatabase(paths []string) (db *database, err error) {
	db = &database{spellings: map[string]string{}}
	var readable []string
	for _, path := range paths {
		text, err := os.ReadFile(path)
		if err != nil {
			continue // as ssh does
		}
		readable = append(readable, path)
		for line := range strings.Lines(string(text)) {
			names, _, _ := strings.Cut(strings.ReplaceAll(strings.TrimSpace(line), "\t", " "), " ")
			for _, name := range strings.FieldsFunc(names, func(r rune) bool { return strings.ContainsRune(",[]", r) }) {
				if lower := strings.ToLower(name); lower != name && name[0] != '|' {
					db.spellings[lower] = name
				}
			}
		}
	}
	db.HostKeyDB, err = knownhosts.NewDB(readable...)
	if err != nil {
		db.HostKeyDB, err = knownhosts.NewDB(slices.DeleteFunc(readable, holdsNoKey)...)
	}
	return db, err
}

// holdsNoKey reports whether every line of a file is unreadable. The library
// skips such lines as ssh does, but refuses a file that has no other. A file with
// a line too long for the library may hold keys, and is left to the system ssh.
func holdsNoKey(path string) bool {
	_, err := xknownhosts.New(path)
	return err != nil && !errors.Is(err, bufio.ErrTooLong) && !errors.As(err, new(*fs.PathError))
}

// Prefer orders host key algorithms so that the host shows what can be checked:
// a certificate if there is an authority, then a type of key that is on file.
// Otherwise a host with several keys would seem to have changed.
func (c *Check) Prefer(algorithms []string) []string {
	rank := func(algorithm string) int {
		if strings.Contains(algorithm, "-cert-") {
			if c.authority {
				return 0
			}
			return 4
		}
		if strings.HasPrefix(algorithm, "rsa-sha2-") {
			algorithm = ssh.KeyAlgoRSA
		}
		if slices.ContainsFunc(c.keys, func(key ssh.PublicKey) bool { return key.Type() == algorithm }) {
			return 1
		}
		if algorithm == ssh.KeyAlgoED25519 && c.settings.HostKeyAlgorithms == nil {
			return 2
		}
		return 3
	}
	return slices.SortedStableFunc(slices.Values(algorithms), func(a, b string) int { return cmp.Compare(rank(a), rank(b)) })
}

// Verify accepts or refuses the key that the host showed, and records a new one.
func (c *Check) Verify(key ssh.PublicKey) error {
	if err := checkSize(key, c.settings); err != nil {
		return fmt.Errorf("%w: it %w", ErrShort, err)
	}
	lookUp := func(key ssh.PublicKey) error { return c.db.HostKeyCallback()(c.address, &net.TCPAddr{}, key) }
	revoked := func(err error) bool { return errors.As(err, new(*xknownhosts.RevokedError)) }
	if cert, ok := key.(*ssh.Certificate); ok {
		allowed := c.settings.CAAlgorithms
		if (allowed == nil || slices.Contains(allowed, cert.Signature.Format)) && lookUp(cert) == nil {
			return nil
		}
		if revoked(lookUp(cert.SignatureKey)) {
			return ErrRevoked
		}
		key = cert.Key // as ssh does, judge it as a plain key
	}
	switch err := lookUp(key); {
	case err == nil:
		return nil
	case revoked(err):
		return ErrRevoked
	case len(c.keys) > 0 && c.settings.Checking == sshconfig.Off:
		return nil
	case len(c.keys) > 0:
		if mismatch, ok := errors.AsType[*xknownhosts.KeyError](err); ok && len(mismatch.Want) > 0 {
			sameType := slices.IndexFunc(mismatch.Want, func(old xknownhosts.KnownKey) bool { return old.Key.Type() == key.Type() })
			old := mismatch.Want[max(0, sameType)]
			return ChangedFrom(fmt.Sprintf("%s:%d", old.Filename, old.Line))
		}
		return ErrChanged
	case c.settings.Checking == sshconfig.Strict:
		return ErrUnknown
	}
	return c.accept(key)
}

func (c *Check) accept(key ssh.PublicKey) error {
	k := c.hosts
	k.mu.Lock()
	defer k.mu.Unlock()
	if earlier := k.accepted[c.address]; earlier != nil {
		if !sameKey(earlier, key) && c.settings.Checking != sshconfig.Off {
			return ErrChanged
		}
		return nil
	}
	k.accepted[c.address] = key
	if len(c.settings.UserKnownHosts) == 0 {
		return nil
	}
	name := knownhosts.Normalize(c.address)
	if c.settings.HashKnownHosts {
		name = xknownhosts.HashHostname(name)
	}
	if err := appendLine(c.settings.UserKnownHosts[0], name+" "+string(ssh.MarshalAuthorizedKey(key))); err != nil {
		k.Unrecorded(err)
	}
	return nil
}

// appendLine adds line in one write, so that other jobs' lines stay whole.
func appendLine(path, line string) error {
	if err := os.MkdirAll(filepath.Dir(path), 0o700); err != nil {
		return err
	}
	f, err := os.OpenFile(path, os.O_RDWR|os.O_APPEND|os.O_CREATE, 0o600)
	if err != nil {
		return err
	}
	last := []byte{'\n'}
	if info, err := f.Stat(); err == nil && info.Size() > 0 {
		_, _ = f.ReadAt(last, info.Size()-1)
	}
	if last[0] != '\n' {
		line = "\n" + line
	}
	_, err = f.WriteString(line)
	return errors.Join(err, f.Close())
}
