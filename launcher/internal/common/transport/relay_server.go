package transport

import (
	"crypto/rand"
	"crypto/subtle"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"strings"
	"time"

	"github.com/gorun/gorun/launcher/internal/common/admit"
	"github.com/gorun/gorun/launcher/internal/common/lazy"
)

// RelayRole is the argument that makes gorun call ServeCopy.
const RelayRole = "_relay"

var offerLine = lazy.Regexp(`^(\S+) ([A-Z2-7]{26,})$`)

// ServeCopy sends this program to each caller who knows a secret. It listens on the address by
// which SSH reached this host, and prints that with the secret. It returns once its input has a
// byte or has ended, or after the lifetime that is its one argument.
func ServeCopy(args []string) error {
	ssh := strings.Fields(os.Getenv("SSH_CONNECTION"))
	lifetime, err := time.ParseDuration(strings.Join(args, " "))
	if err != nil || len(ssh) != 4 {
		return errors.New(RelayRole + " is for gorun's own use")
	}
	self, err := os.Executable()
	if err != nil {
		return err
	}
	listener, err := net.Listen("tcp", net.JoinHostPort(ssh[2], "0"))
	if err != nil {
		return err
	}
	secret := rand.Text() + "\n"
	fmt.Print(listener.Addr(), " ", secret)
	time.AfterFunc(lifetime, func() { _ = listener.Close() })
	go func() {
		_, _ = os.Stdin.Read(make([]byte, 1))
		_ = listener.Close()
	}()
	admit.Serve(listener, admit.Many, func(conn net.Conn, proven func() bool) {
		defer func() { _ = conn.Close() }()
		shown := make([]byte, len(secret))
		_, _ = io.ReadFull(conn, shown) // A short one does not match.
		if subtle.ConstantTimeCompare(shown, []byte(secret)) != 1 || !proven() {
			return
		}
		if file, err := os.Open(self); err == nil {
			_, _ = io.Copy(conn, file) // The caller verifies what it gets.
			_ = file.Close()
		}
	})
	return nil
}
