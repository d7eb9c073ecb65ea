package gloo

import (
	"context"
	"crypto/rand"
	"crypto/subtle"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"strconv"
	"strings"
	"time"
	"unicode/utf8"
)

// Relay is a host's half of the rendezvous: an HTTP server on loopback that
// speaks Horovod's protocol.
//
// Workers send no credential, but they build their URLs by joining ADDR, ":",
// PORT and the path. So a secret at the end of ADDR arrives as the first part
// of each path, and keeps out the machine's other users.
type Relay struct {
	server       *http.Server
	port, secret string
	store        *client
	unpacker     *unpacker
}

// ListenRelay starts a relay. Send must deliver messages to a Peer's Receive in
// order, and must not block.
func ListenRelay(send func([]byte)) (*Relay, error) {
	// A connection carries one request, so its options cost more than they give.
	config := net.ListenConfig{KeepAlive: -1}
	config.SetMultipathTCP(false)
	listener, err := config.Listen(context.Background(), "tcp4", "127.0.0.1:0")
	if err != nil {
		return nil, fmt.Errorf("serve the rendezvous on loopback: %w", err)
	}
	r := &Relay{
		port:     strconv.Itoa(listener.Addr().(*net.TCPAddr).Port),
		secret:   rand.Text(),
		store:    newClient(send),
		unpacker: new(unpacker),
	}
	r.server = &http.Server{
		Handler:           http.HandlerFunc(r.serve),
		ReadHeaderTimeout: 30 * time.Second,
		MaxHeaderBytes:    8 << 10,
		ErrorLog:          log.New(io.Discard, "", 0),
	}
	r.server.SetKeepAlivesEnabled(false)
	go r.server.Serve(listener) //nolint:errcheck // it ends with Close
	return r, nil
}

// Env returns the variables that lead a worker to this relay. They hold its secret.
func (r *Relay) Env() []string {
	return []string{
		"HOROVOD_GLOO_RENDEZVOUS_ADDR=127.0.0.1:" + r.port + "/" + r.secret,
		"HOROVOD_GLOO_RENDEZVOUS_PORT=" + r.port,
	}
}

// Receive handles one message from the store, without blocking.
func (r *Relay) Receive(data []byte) error {
	return r.store.receive(data)
}

// Close stops the server and drops the requests that it holds.
func (r *Relay) Close() error {
	return r.server.Close()
}

func (r *Relay) serve(w http.ResponseWriter, req *http.Request) {
	status, value := r.answer(w, req)
	// Gloo's client needs the length, and reads nothing else.
	w.Header()["Content-Length"] = []string{strconv.Itoa(len(value))}
	w.Header()["Content-Type"], w.Header()["Date"] = nil, nil
	w.WriteHeader(status)
	_, _ = w.Write(value) // a worker that has gone needs no answer
}

func (r *Relay) answer(w http.ResponseWriter, req *http.Request) (status int, value []byte) {
	// Horovod's clients escape nothing, so the path is taken as it was sent.
	credential, path, _ := strings.Cut(strings.TrimPrefix(req.RequestURI, "/"), "/")
	if subtle.ConstantTimeCompare([]byte(credential), []byte(r.secret+":"+r.port)) != 1 {
		return http.StatusForbidden, nil
	}
	if len(path) > maxPath {
		return http.StatusRequestURITooLong, nil
	}
	scope, key, _ := strings.Cut(path, "/")
	if scope == "" || key == "" || strings.Contains(key, "/") || !utf8.ValidString(path) {
		return http.StatusBadRequest, nil
	}
	m := message{Scope: scope, Key: key}
	switch req.Method {
	case http.MethodGet:
		if isMesh(scope) {
			return r.readMesh(req.Context(), scope, key)
		}
		m.Op = opGet
	case http.MethodDelete:
		m.Op = opDelete
	case http.MethodPut:
		if req.ContentLength > maxValue {
			return http.StatusRequestEntityTooLarge, nil
		}
		body, err := io.ReadAll(http.MaxBytesReader(w, req.Body, maxValue))
		if err != nil {
			return http.StatusBadRequest, nil
		}
		if isMesh(scope) {
			body = pack(body)
		}
		m.Op, m.Value = opPut, body
	default:
		return http.StatusMethodNotAllowed, nil
	}
	return r.store.call(req.Context(), m)
}

// readMesh returns a key of a mesh. The cache holds it packed.
func (r *Relay) readMesh(ctx context.Context, scope, key string) (status int, value []byte) {
	status, packed := r.store.read(ctx, scope, key)
	if status != http.StatusOK {
		return status, nil
	}
	value, err := r.unpacker.unpack(packed)
	if err != nil {
		return http.StatusBadGateway, nil
	}
	return status, value
}
