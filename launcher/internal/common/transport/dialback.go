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

	"github.com/gorun/gorun/launcher/internal/common/admit"
)

// DialBack connects an agent to the Gang that issued ticket. It tries all the
// launcher's addresses at once and keeps the first that proves to be it.
func DialBack(ctx context.Context, ticket string) (io.ReadWriteCloser, error) {
	secret, addresses, err := parseTicket(ticket)
	if err != nil {
		return nil, err
	}
	config, err := admit.MutualTLS(secret)
	if err != nil {
		return nil, err
	}
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	dialer := tls.Dialer{NetDialer: &net.Dialer{KeepAlive: -1}, Config: config}
	reached, failed := make(chan *tls.Conn), make(chan string, len(addresses))
	for _, address := range addresses {
		go func() {
			conn, err := dialer.DialContext(ctx, "tcp", address)
			if err == nil {
				select {
				case reached <- conn.(*tls.Conn):
					return
				case <-ctx.Done():
					_ = conn.Close()
					err = ctx.Err()
				}
			}
			failed <- fmt.Sprintf("%s: %v", address, netCause(err))
		}()
	}
	var failures []string
	for len(failures) < len(addresses) {
		select {
		case conn := <-reached:
			outlastOutages(conn.NetConn())
			hangUp := func() { _ = conn.NetConn().Close() }
			if _, err := conn.Write([]byte{chosen}); err != nil {
				hangUp()
				return nil, fmt.Errorf("answering the launcher: %w", err)
			}
			return newStream(Route{Via: ViaGang}, conn, conn, strings.NewReader(""), hangUp), nil
		case failure := <-failed:
			failures = append(failures, failure)
		}
	}
	return nil, fmt.Errorf("cannot reach the launcher at any of its addresses (%s)", strings.Join(failures, "; "))
}

func parseTicket(ticket string) (secret string, addresses []string, err error) {
	secret, place, _ := strings.Cut(ticket, ".")
	port, encoded, _ := strings.Cut(place, ".")
	_, portErr := strconv.ParseUint(port, 10, 16)
	names, namesErr := base64.RawURLEncoding.DecodeString(encoded)
	if secret == "" || portErr != nil || namesErr != nil || len(names) == 0 {
		return "", nil, errors.New("the job's ticket is malformed")
	}
	for name := range strings.SplitSeq(string(names), ",") {
		addresses = append(addresses, net.JoinHostPort(name, port))
	}
	return secret, addresses, nil
}
