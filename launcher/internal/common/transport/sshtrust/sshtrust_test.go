package sshtrust

import (
	"crypto"
	"crypto/ed25519"
	"crypto/rand"
	"crypto/rsa"
	"encoding/pem"
	"errors"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"golang.org/x/crypto/ssh"
	"golang.org/x/crypto/ssh/agent"

	"github.com/gorun/gorun/launcher/internal/common/transport/sshconfig"
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

type key struct {
	ssh.Signer
	private crypto.PrivateKey
}

// newKey makes an RSA key of that size, or with zero an Ed25519 key.
func newKey(bits int) key {
	var private crypto.PrivateKey = ed25519.NewKeyFromSeed([]byte(rand.Text() + rand.Text())[:ed25519.SeedSize])
	if bits > 0 {
		private = must(rsa.GenerateKey(rand.Reader, bits))
	}
	return key{must(ssh.NewSignerFromKey(private)), private}
}

func (k key) line() string { return string(ssh.MarshalAuthorizedKey(k.PublicKey())) }

func (k key) file(t *testing.T) string {
	return write(t, string(pem.EncodeToMemory(must(ssh.MarshalPrivateKey(k.private, "")))))
}

func write(t *testing.T, text string) string {
	path := filepath.Join(t.TempDir(), "my file")
	if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
		t.Fatal(err)
	}
	return path
}

func verify(hosts *KnownHosts, s sshconfig.Settings, shown ssh.PublicKey) error {
	s.Hostname, s.Port = "a", 22
	check, err := hosts.For(&s)
	if err != nil {
		return err
	}
	return check.Verify(shown)
}

func TestHostKeyIsJudgedAsSSHWould(t *testing.T) {
	host, other, small := newKey(0), newKey(0), newKey(1024)
	const ssh1 = "old 1024 35 1234567890\n"
	for name, row := range map[string]struct {
		user, global string
		checking     sshconfig.Checking
		want         error
		words        string
	}{
		"known":                 {user: "a " + host.line(), checking: sshconfig.Strict},
		"saved on Windows":      {user: "\r\nA\t" + strings.TrimSpace(host.line()) + "\r\n", checking: sshconfig.Strict},
		"new under strict":      {user: "b " + host.line(), checking: sshconfig.Strict, want: ErrUnknown},
		"changed":               {user: "# note\na " + other.line() + "a " + small.line(), want: ErrChanged, words: "my file:2"},
		"changed, unchecked":    {user: "a " + other.line(), checking: sshconfig.Off},
		"revoked":               {global: "@revoked * " + host.line(), checking: sshconfig.Off, want: ErrRevoked},
		"after bad lines":       {user: ssh1 + "a ssh-ed25519 AAAA\na " + host.line(), checking: sshconfig.Strict},
		"a file of bad lines":   {user: "a " + host.line(), global: ssh1, checking: sshconfig.Strict},
		"changed, beside those": {user: ssh1, global: ssh1 + "a " + other.line(), want: ErrChanged, words: "my file:2"},
	} {
		s := sshconfig.Settings{UserKnownHosts: []string{write(t, row.user)}, GlobalKnownHosts: []string{write(t, row.global)}, Checking: row.checking}
		if err := verify(new(KnownHosts), s, host.PublicKey()); !errors.Is(err, row.want) || err != nil && !strings.Contains(err.Error(), row.words) {
			t.Errorf("%s: got %v, want %v %s", name, err, row.want, row.words)
		}
		if text := string(must(os.ReadFile(s.UserKnownHosts[0]))); text != row.user {
			t.Errorf("%s: known_hosts became %q", name, text)
		}
	}
}

func TestAnOverlongLineHidesNoChangedKey(t *testing.T) {
	s := sshconfig.Settings{UserKnownHosts: []string{write(t, strings.Repeat("\x00", 1<<17)+"\na "+newKey(0).line())}}
	if verify(new(KnownHosts), s, newKey(0).PublicKey()) == nil {
		t.Error("a changed key was accepted")
	}
}

func TestNewHostKeyIsAppendedOnceAndThenHeldTo(t *testing.T) {
	host, hosts := newKey(0), new(KnownHosts)
	s := sshconfig.Settings{UserKnownHosts: []string{write(t, "no newline")}}
	if err := errors.Join(verify(hosts, s, host.PublicKey()), verify(hosts, s, host.PublicKey())); err != nil {
		t.Fatal(err)
	}
	if err := verify(hosts, s, newKey(0).PublicKey()); !errors.Is(err, ErrChanged) {
		t.Errorf("another key in the same run: %v", err)
	}
	if text := string(must(os.ReadFile(s.UserKnownHosts[0]))); text != "no newline\na "+host.line() {
		t.Errorf("known_hosts is %q", text)
	}
}

func TestRequiredRSASizeHoldsForTheHost(t *testing.T) {
	host := newKey(1024)
	for bits, want := range map[int]error{1024: nil, 2048: ErrShort} {
		s := sshconfig.Settings{UserKnownHosts: []string{write(t, "a "+host.line())}, MinRSABits: bits}
		if err := verify(new(KnownHosts), s, host.PublicKey()); !errors.Is(err, want) {
			t.Errorf("RequiredRSASize %d: got %v, want %v", bits, err, want)
		}
	}
}

// serveAgent returns the socket of an ssh-agent that holds the keys.
func serveAgent(t *testing.T, keys ...key) string {
	ring := agent.NewKeyring()
	for _, k := range keys {
		if err := ring.Add(agent.AddedKey{PrivateKey: k.private}); err != nil {
			t.Fatal(err)
		}
	}
	t.Chdir(t.TempDir()) // a socket's path must be short
	listener := must(net.Listen("unix", "agent"))
	t.Cleanup(func() { _ = listener.Close() })
	go func() {
		if conn, err := listener.Accept(); err == nil {
			_ = agent.ServeAgent(ring, conn)
		}
	}()
	return "agent"
}

func TestKeysOnOffer(t *testing.T) {
	own, held, small, smallHeld := newKey(0), newKey(0), newKey(1024), newKey(1024)
	files := []string{"/no/such/key", write(t, "notes"), small.file(t), own.file(t)}
	socket := serveAgent(t, held, own, smallHeld)
	var ring Keyring
	defer ring.Close()
	for name, row := range map[string]struct {
		settings sshconfig.Settings
		want     []key
		words    string
	}{
		"all":             {sshconfig.Settings{}, []key{small, own, held, smallHeld}, "not a private key"},
		"IdentitiesOnly":  {sshconfig.Settings{IdentitiesOnly: true}, []key{small, own}, files[3]},
		"RequiredRSASize": {sshconfig.Settings{MinRSABits: 2048}, []key{own, held}, "has 1024 bits"},
		"algorithms":      {sshconfig.Settings{PubkeyAlgorithms: []string{ssh.KeyAlgoRSASHA256}}, []key{small, smallHeld}, "ssh-agent"},
	} {
		row.settings.IdentityFiles, row.settings.Agent = files, socket
		signers, sources := ring.Signers(&row.settings)
		same := slices.EqualFunc(signers, row.want, func(s ssh.Signer, k key) bool { return sameKey(s.PublicKey(), k.PublicKey()) })
		if !same || !strings.Contains(sources, row.words) {
			t.Errorf("%s: got %d keys from %s, want %d others and %q", name, len(signers), sources, len(row.want), row.words)
		}
	}
}
