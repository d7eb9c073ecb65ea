package gloo

import (
	"bytes"
	"encoding/binary"
	"math/rand/v2"
	"strings"
	"testing"
)

// addresses returns what a rank with so many peers publishes, laid out as the
// Gloo of Horovod 0.28.1 does it: for each peer, a struct sockaddr_storage with
// a port that the kernel chose, and a sequence number of -1.
func addresses(peers int) []byte {
	random := rand.New(rand.NewPCG(1, 1))
	var value []byte
	for range peers {
		entry := make([]byte, addressSize)
		copy(entry, "\x02\x00..\x0a\x4d\x00\x02")
		binary.BigEndian.PutUint16(entry[2:], uint16(32768+random.IntN(28232))|1)
		copy(entry[128:], bytes.Repeat([]byte{0xff}, 8))
		value = append(value, entry...)
	}
	return value
}

func TestALargeMeetingCostsTheLauncherLittle(t *testing.T) {
	store := plannedStore("a", "b")
	a, b := newTestHost(t, store), newTestHost(t, store)
	value := string(addresses(1023))
	a.want("PUT global/0 "+value, "200")
	b.want("GET global/0", "200 "+value)

	limit := len(value) / 50
	if store.used > limit {
		t.Errorf("the store holds %d bytes for a value of %d", store.used, len(value))
	}
	if b.count(func(m message) bool { return len(m.Value) > limit }) > 0 {
		t.Errorf("a host was sent more than %d bytes for a value of %d", limit, len(value))
	}
}

func TestALongValueThatIsReplacedIsReadAnew(t *testing.T) {
	store := plannedStore("a", "b")
	a, b := newTestHost(t, store), newTestHost(t, store)
	for _, letter := range []string{"x", "y"} {
		value := strings.Repeat(letter, packFrom)
		a.want("PUT global/0 "+value, "200")
		b.want("GET global/0", "200 "+value)
		b.want("GET global/0", "200 "+value)
	}
}

func TestAnyValueSurvivesPacking(t *testing.T) {
	random := rand.NewChaCha8([32]byte{})
	for _, length := range []int{0, 1, packFrom - 1, packFrom, packFrom + 1, 200 * addressSize} {
		value := make([]byte, length)
		_, _ = random.Read(value)
		packed := pack(value)
		if got, err := unpack(packed); err != nil || !bytes.Equal(got, value) {
			t.Errorf("%d bytes came back as %d others: %v", length, len(got), err)
		}
		if _, err := unpack(packed[:len(packed)/2]); length >= packFrom && err == nil {
			t.Errorf("half of a packed value of %d bytes was accepted", length)
		}
	}
}
