// Package sshtrust owns the two proofs of a login by the built-in SSH client:
// the user's keys and the check of the host's key. It reads each file once,
// however many hosts there are.
package sshtrust

import (
	"bytes"
	"crypto/rsa"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"os"
	"slices"
	"strings"
	"sync"

	"golang.org/x/crypto/ssh"
	"golang.org/x/crypto/ssh/agent"

	"github.com/gorun/gorun/launcher/internal/common/lazy"
	"github.com/gorun/gorun/launcher/internal/common/transport/sshconfig"
)

// Keyring holds the user's keys. Its zero value is ready for concurrent use.
type Keyring struct {
	files lazy.Map[string, keyFile]

	mu     sync.Mutex
	agents map[string]keyAgent
}

// keyFile is an identity file and what lies beside it. Any part may be missing.
type keyFile struct {
	signer  ssh.Signer
	public  ssh.PublicKey
	cert    *ssh.Certificate
	problem string // why a file that exists has no signer
}

type keyAgent struct {
	conn    net.Conn
	signers func() []ssh.Signer
}

// Signers returns the keys and certificates to offer a host, best first, and a
// description of where they came from and which could not be used.
func (k *Keyring) Signers(s *sshconfig.Settings) (signers []ssh.Signer, sources string) {
	var keys []ssh.Signer
	var certs []*ssh.Certificate
	var notes []string
	held := k.agentSigners(s.Agent)
	for _, path := range s.CertificateFiles {
		if cert, ok := k.file(path).public.(*ssh.Certificate); ok {
			certs = append(certs, cert)
		}
	}
	for _, path := range s.IdentityFiles {
		file := k.file(path)
		if file.cert != nil {
			certs = append(certs, file.cert)
		}
		own := len(keys)
		if file.signer != nil {
			keys = append(keys, file.signer)
		}
		for _, signer := range held {
			if sameKey(plainKey(signer.PublicKey()), file.public) {
				keys = append(keys, signer)
			}
		}
		if err := checkSize(file.public, s); err != nil {
			notes = append(notes, path+", which "+err.Error())
		} else if len(keys) > own {
			notes = append(notes, path)
		} else if file.problem != "" {
			notes = append(notes, path+", which "+file.problem)
		}
	}
	if len(held) > 0 && !s.IdentitiesOnly {
		keys = append(keys, held...)
		notes = append(notes, "ssh-agent")
	}
	for _, signer := range append(certify(certs, slices.Concat(keys, held)), keys...) {
		offered := slices.ContainsFunc(signers, func(o ssh.Signer) bool { return sameKey(o.PublicKey(), signer.PublicKey()) })
		signer = restrict(signer, s.PubkeyAlgorithms)
		if signer != nil && !offered && checkSize(signer.PublicKey(), s) == nil {
			signers = append(signers, signer)
		}
	}
	return signers, strings.Join(notes, "; ")
}

// Close ends the connections to ssh-agent.
func (k *Keyring) Close() {
	k.mu.Lock()
	defer k.mu.Unlock()
	for _, a := range k.agents {
		_ = a.conn.Close()
	}
}

// certify pairs each certificate with its key.
func certify(certs []*ssh.Certificate, keys []ssh.Signer) (signers []ssh.Signer) {
	for _, cert := range certs {
		for _, key := range keys {
			if signer, err := ssh.NewCertSigner(cert, key); err == nil {
				signers = append(signers, signer)
				break
			}
		}
	}
	return signers
}

// restrict limits signer to the allowed algorithms, and returns nil if it has none.
func restrict(signer ssh.Signer, allowed []string) ssh.Signer {
	kind := signer.PublicKey().Type()
	suffix, isRSA := strings.CutPrefix(kind, ssh.KeyAlgoRSA) // Only a certificate's type has a suffix.
	chooser, canChoose := signer.(ssh.AlgorithmSigner)
	if allowed == nil || !isRSA && slices.Contains(allowed, kind) {
		return signer
	}
	if !isRSA || !canChoose {
		return nil
	}
	hashes := slices.DeleteFunc([]string{ssh.KeyAlgoRSASHA512, ssh.KeyAlgoRSASHA256, ssh.KeyAlgoRSA},
		func(algorithm string) bool { return !slices.Contains(allowed, algorithm+suffix) })
	limited, err := ssh.NewSignerWithAlgorithms(chooser, hashes)
	if err != nil {
		return nil
	}
	return limited
}

func (k *Keyring) file(path string) keyFile {
	return k.files.Get(path, func() keyFile { return readKeyFile(path) })
}

func readKeyFile(path string) (file keyFile) {
	file.cert, _ = readPublicKey(path + "-cert.pub").(*ssh.Certificate)
	text, err := os.ReadFile(path)
	if err == nil {
		file.signer, err = ssh.ParsePrivateKey(bytes.TrimPrefix(text, []byte("\uFEFF")))
	}
	if err == nil {
		file.public = file.signer.PublicKey()
		return file
	}
	// The public half still picks the key out of ssh-agent's.
	if locked, ok := errors.AsType[*ssh.PassphraseMissingError](err); ok {
		file.public, file.problem = locked.PublicKey, "needs a passphrase"
	} else if errors.Is(err, fs.ErrPermission) {
		file.problem = "is not readable"
	} else if !errors.Is(err, fs.ErrNotExist) {
		file.problem = "is not a private key that gorun can read"
	}
	for _, name := range []string{path, path + ".pub"} {
		if file.public == nil {
			file.public = readPublicKey(name)
		}
	}
	return file
}

// readPublicKey returns nil unless the file holds a public key or certificate.
func readPublicKey(path string) ssh.PublicKey {
	text, _ := os.ReadFile(path)
	key, _, _, _, _ := ssh.ParseAuthorizedKey(text)
	return key
}

// agentSigners returns the keys of the ssh-agent at socket. As for ssh, an agent
// that has gone is no error.
func (k *Keyring) agentSigners(socket string) []ssh.Signer {
	k.mu.Lock()
	a, connected := k.agents[socket]
	if !connected {
		conn, err := net.Dial("unix", socket)
		if err != nil {
			k.mu.Unlock()
			return nil
		}
		a = keyAgent{conn, sync.OnceValue(func() []ssh.Signer {
			signers, _ := agent.NewClient(conn).Signers()
			return signers
		})}
		if k.agents == nil {
			k.agents = map[string]keyAgent{}
		}
		k.agents[socket] = a
	}
	k.mu.Unlock()
	return a.signers()
}

func sameKey(a, b ssh.PublicKey) bool {
	return a != nil && b != nil && bytes.Equal(a.Marshal(), b.Marshal())
}

// plainKey returns the key that a certificate is for, or key itself. It parses
// key afresh because ssh-agent's keys are opaque.
func plainKey(key ssh.PublicKey) ssh.PublicKey {
	if strings.Contains(key.Type(), "-cert-") {
		parsed, _ := ssh.ParsePublicKey(key.Marshal())
		if cert, ok := parsed.(*ssh.Certificate); ok {
			return cert.Key
		}
	}
	return key
}

// checkSize applies ssh_config's RequiredRSASize to a key or a certificate.
func checkSize(key ssh.PublicKey, s *sshconfig.Settings) error {
	if key == nil || !strings.HasPrefix(key.Type(), ssh.KeyAlgoRSA) {
		return nil
	}
	parsed, _ := ssh.ParsePublicKey(plainKey(key).Marshal()) // ssh-agent's keys are opaque
	if parsed, ok := parsed.(ssh.CryptoPublicKey); ok {
		if public, ok := parsed.CryptoPublicKey().(*rsa.PublicKey); ok && public.N.BitLen() < s.MinRSABits {
			return fmt.Errorf("has %d bits, and RequiredRSASize asks for %d", public.N.BitLen(), s.MinRSABits)
		}
	}
	return nil
}
