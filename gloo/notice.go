package gloo

import (
	"bytes"
	"crypto/hmac"
	"crypto/sha256"
	"encoding/base64"
	"encoding/binary"
	"errors"
	"fmt"

	ogorek "github.com/kisielk/og-rek"
)

// maxRegistration bounds a worker's pickled addresses, which take some 40 bytes each.
const maxRegistration = 64 << 10

// Service is a worker's notification service, which listens on every interface
// of its host.
type Service struct {
	Port int
	key  []byte
}

// Change is Horovod's HostUpdateResult.
type Change int

// These are the changes. They are bits, so one value can hold both.
const (
	Removed Change = 1 << iota
	Added
)

// A Notice asks the workers, through rank 0, to reset at their next commit.
type Notice struct {
	Host      string
	Service   Service
	Timestamp int64
	Change    Change
}

// Request returns the bytes to send to the service.
func (n Notice) Request() []byte {
	// Pickle protocol 2: make an object of this class, and give it these
	// attributes. The pickle library has no way to write that.
	body := fmt.Appendf(nil, "\x80\x02c%s\n%s\n)\x81(Vtimestamp\nI%d\nVres\nI%d\ndb.",
		"horovod.runner.elastic.worker", "HostsUpdatedRequest", n.Timestamp, n.Change)
	// The length is in the worker's byte order, which is little-endian on every
	// processor that gorun is built for.
	frame := binary.LittleEndian.AppendUint32(n.Service.sign(body), uint32(len(body)))
	return append(frame, body...)
}

// CheckReply verifies that the worker's service answered. The reply's body says
// nothing more, so it is not decoded.
func (n Notice) CheckReply(reply []byte) error {
	const header = sha256.Size + 4
	if len(reply) < header || !hmac.Equal(reply[:sha256.Size], n.Service.sign(reply[header:])) {
		return errors.New("the reply is not signed with the worker's key")
	}
	return nil
}

func (s Service) sign(body []byte) []byte {
	mac := hmac.New(sha256.New, s.key)
	mac.Write(body)
	return mac.Sum(nil)
}

// decodeService reads what a worker registers: base64 of the pickle of
// ({interface: [(address, port)]}, key). The decoder builds only plain data;
// a call in the pickle becomes a value of a type that is refused here.
func decodeService(value []byte) (Service, error) {
	if len(value) > maxRegistration {
		return Service{}, fmt.Errorf("it is longer than %d bytes", maxRegistration)
	}
	decoded, err := ogorek.NewDecoder(base64.NewDecoder(base64.StdEncoding, bytes.NewReader(value))).Decode()
	if err != nil {
		return Service{}, fmt.Errorf("it is not a pickle of plain data in base64: %w", err)
	}
	interfaces, key, _ := pair[map[any]any, ogorek.Bytes](decoded)
	for _, entry := range interfaces {
		addresses, _ := entry.([]any)
		for _, address := range addresses {
			// All addresses have the same port, which is reached on loopback.
			if _, port, ok := pair[string, int64](address); ok && port > 0 && port < 1<<16 && key != "" {
				return Service{Port: int(port), key: []byte(key)}, nil
			}
		}
	}
	return Service{}, errors.New("it does not hold an address, a port and a key")
}

// pair unpacks a Python tuple of two values.
func pair[A, B any](value any) (a A, b B, ok bool) {
	tuple, _ := value.(ogorek.Tuple)
	if len(tuple) != 2 {
		return a, b, false
	}
	a, okA := tuple[0].(A)
	b, okB := tuple[1].(B)
	return a, b, okA && okB
}
