package transport

import (
	"context"
	"crypto/tls"
	"encoding/base64"
	"errors"
	"fmt"
	"io"
	"net"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"

	"github.com/gorun/gorun/launcher/internal/common/admit"
)

// DialBack connects an agent to the AgentListener that issued ticket. It tries all the
// launcher's addresses at once and keeps the first that proves to be it.
func DialBack(ctx context.Context, ticket string) (io.ReadWriteCloser, error) {
	secret, port, names, err := parseTicket(ticket)
	if err != nil {
		return nil, err
	}
	config, err := admit.MutualTLS(secret)
	if err != nil {
		return nil, err
	}
	conn, errs := dialFirst(ctx, &tls.Dialer{NetDialer: &net.Dialer{KeepAlive: -1}, Config: config}, names, port)
	if conn == nil {
		var failures []string
		for i, err := range errs {
			failures = append(failures, fmt.Sprintf("%s: %v", net.JoinHostPort(names[i], port), netCause(err)))
		}
		return nil, fmt.Errorf("cannot reach the launcher at any of its addresses (%s)", strings.Join(failures, "; "))
	}
	outlastOutages(conn.NetConn())
	hangUp := func() { _ = conn.NetConn().Close() }
	if _, err := conn.Write([]byte{chosen}); err != nil {
		hangUp()
		return nil, fmt.Errorf("answering the launcher: %w", err)
	}
	return newStream(Route{Via: ViaDialBack}, conn, conn, strings.NewReader(""), hangUp), nil
}

// dialFirst dials a port at all of a machine's names at once, and returns the first
// connection to complete its handshake. If none does, it returns each name's error.
func dialFirst(ctx context.Context, dialer *tls.Dialer, names []string, port string) (*tls.Conn, []error) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	var first atomic.Pointer[tls.Conn]
	var tries sync.WaitGroup
	errs := make([]error, len(names))
	for i, name := range names {
		tries.Go(func() {
			conn, err := dialer.DialContext(ctx, "tcp", net.JoinHostPort(name, port))
			switch {
			case err != nil:
				errs[i] = err
			case first.CompareAndSwap(nil, conn.(*tls.Conn)):
				cancel()
			default:
				_ = conn.Close()
			}
		})
	}
	tries.Wait()
	return first.Load(), errs
}

func parseTicket(ticket string) (secret, port string, names []string, err error) {
	secret, place, _ := strings.Cut(ticket, ".")
	port, encoded, _ := strings.Cut(place, ".")
	_, portErr := strconv.ParseUint(port, 10, 16)
	list, namesErr := base64.RawURLEncoding.DecodeString(encoded)
	if secret == "" || portErr != nil || namesErr != nil || len(list) == 0 {
		return "", "", nil, errors.New("the job's ticket is malformed")
	}
	return secret, port, strings.Split(string(list), ","), nil
}
