package main

import (
	"bufio"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"strings"
	"time"
)

// request follows Horovod's HTTPStore: 200 and 404 are answers, and anything
// else is tried three times.
func request(method, key string, body []byte) (value []byte, found bool) {
	var problem error
	for range 3 {
		status, value, err := send(method, key, body)
		if err == nil && (status == http.StatusOK || status == http.StatusNotFound) {
			return value, status == http.StatusOK
		}
		problem = err
		if err == nil {
			problem = fmt.Errorf("status %d", status)
		}
		time.Sleep(500 * time.Millisecond)
	}
	fail("%s %s: %v", method, key, problem)
	return nil, false
}

func send(method, key string, body []byte) (status int, value []byte, err error) {
	// The URL is joined first and split afterwards, so ADDR may hold a path.
	url := os.Getenv("HOROVOD_GLOO_RENDEZVOUS_ADDR") + ":" + os.Getenv("HOROVOD_GLOO_RENDEZVOUS_PORT") + "/" + key
	address, path, _ := strings.Cut(url, "/")
	host, _, _ := strings.Cut(address, ":")
	conn, err := (&net.Dialer{KeepAlive: -1}).Dial("tcp4", address)
	if err != nil {
		return 0, nil, err
	}
	defer conn.Close() //nolint:errcheck // the reply has been read
	_, err = fmt.Fprintf(conn, "%s /%s HTTP/1.1\r\nHost: %s\r\nContent-Length: %d\r\n\r\n%s", method, path, host, len(body), body)
	if err != nil {
		return 0, nil, err
	}
	reply, err := http.ReadResponse(bufio.NewReader(conn), nil)
	if err != nil {
		return 0, nil, err
	}
	if reply.ContentLength < 0 && reply.TransferEncoding == nil {
		return 0, nil, fmt.Errorf("a reply of status %d has no length", reply.StatusCode)
	}
	value, err = io.ReadAll(reply.Body)
	return reply.StatusCode, value, err
}
