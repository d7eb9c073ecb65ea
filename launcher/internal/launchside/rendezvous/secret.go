package rendezvous

import (
	"context"
	"crypto/hmac"
	"crypto/rand"
	"crypto/sha256"
	"crypto/tls"
	"io"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"time"

	"github.com/gorun/gorun/launcher/internal/common/lookup"
	"github.com/gorun/gorun/launcher/internal/hostside/hostinfo"
	"github.com/gorun/gorun/launcher/internal/launchside/record"
)

// SecretVariable holds a secret that every process of the job must then have.
const SecretVariable = "GORUN_MEETING_SECRET"

// A secret is empty where there is none, and then proves nothing.
type secret struct {
	text string
	// given says that the user set it, and networked that it is from a home which every host
	// can be expected to have. Either way, nobody is wanted who lacks it.
	given, networked bool
	// late says that the home did not answer in time.
	late bool
}

// homeWait is how long a host waits for the secret in its home. It is well within
// handshakeWait, since a node reads the secret while the server waits for its request.
const homeWait = 3 * time.Second

// findSecret prefers the user's secret, and otherwise takes the one in the home. A home on a
// hung file server leaves the host unproven, as having no home does.
func findSecret(ctx context.Context, environ []string, create bool) secret {
	if text := strings.TrimSpace(lookup.Value(environ, SecretVariable)); text != "" {
		return secret{text: text, given: true}
	}
	found := make(chan secret, 1)
	go func() { found <- homeSecret(environ, create) }()
	select {
	case s := <-found:
		return s
	case <-time.After(homeWait):
	case <-ctx.Done():
	}
	return secret{late: true}
}

// networkFileSystems is a variable for tests, which cannot mount NFS.
var networkFileSystems = hostinfo.NetworkFileSystems

func isNetworked(path string) bool { return hostinfo.IsOn(path, networkFileSystems...) }

// homeSecret lets hosts that share a home prove themselves to each other without any setting.
// The server creates the file before it listens, and a node reads it only after connecting.
// On a file server a node tries to create it too, which gets past a cached "no such file".
func homeSecret(environ []string, create bool) secret {
	store, err := record.Locate(environ)
	if err != nil {
		return secret{}
	}
	path := filepath.Join(filepath.Dir(string(store)), "meeting-secret")
	if _, err := os.Lstat(path); err != nil && (create || isNetworked(lookup.Value(environ, "HOME"))) && store.Create() == nil {
		writeSecret(path)
	}
	text := readSecret(path)
	return secret{text: text, networked: text != "" && isNetworked(path)}
}

// writeSecret links a finished file into place, so that two servers end up with the same
// secret. A home that cannot take it only leaves the hosts unproven.
func writeSecret(path string) {
	file, err := os.CreateTemp(filepath.Dir(path), ".secret")
	if err != nil {
		return
	}
	defer func() { _ = os.Remove(file.Name()) }()
	_, err = file.WriteString(rand.Text() + "\n")
	if file.Close() == nil && err == nil {
		_ = os.Link(file.Name(), path)
	}
}

// readSecret ignores a file that another user could have read or written.
func readSecret(path string) string {
	file, err := os.OpenFile(path, os.O_RDONLY|syscall.O_NONBLOCK, 0)
	if err != nil {
		return ""
	}
	defer func() { _ = file.Close() }()
	info, err := file.Stat()
	if err != nil || info.Mode()&^0o700 != 0 || !record.Owns(filepath.Dir(path), info) {
		return ""
	}
	text, _ := io.ReadAll(io.LimitReader(file, 1024))
	return strings.TrimSpace(string(text))
}

// The two ends' labels differ, so that neither's proof can be sent back to it. Their text is
// part of the handshake, which must work between versions for the server to say that they
// differ.
const (
	byNode   = "EXPERIMENTAL gorun meeting guest"
	byServer = "EXPERIMENTAL gorun meeting chair"
)

// session returns bytes that only the two ends of one TLS session have. What is bound to them is
// of no use to someone in the middle.
func session(conn *tls.Conn, by string) []byte {
	state := conn.ConnectionState()
	material, _ := state.ExportKeyingMaterial(by, nil, sha256.Size) // It cannot fail under TLS 1.3.
	return material
}

func (s secret) proof(conn *tls.Conn, by string) []byte {
	if s.text == "" {
		return nil
	}
	mac := hmac.New(sha256.New, []byte(s.text))
	mac.Write(session(conn, by))
	return mac.Sum(nil)
}

func (s secret) proves(proof []byte, conn *tls.Conn, by string) bool {
	return len(proof) > 0 && hmac.Equal(proof, s.proof(conn, by))
}
