package transport

import (
	"encoding/base64"
	"io"
	"regexp"
	"strings"
	"testing"
)

// newListener returns an AgentListener, and a ticket that leads to it twice by loopback.
func newListener(t *testing.T) (*AgentListener, string) {
	t.Helper()
	g, err := ListenForAgents()
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(g.Close)
	if !regexp.MustCompile(`^[\w.-]+$`).MatchString(g.Ticket()) {
		t.Errorf("the ticket %q would need quoting", g.Ticket())
	}
	start := g.Ticket()[:strings.LastIndexByte(g.Ticket(), '.')+1]
	return g, start + base64.RawURLEncoding.EncodeToString([]byte("127.0.0.1,localhost"))
}

func TestAnAgentListenerAcceptsEachAgentOnce(t *testing.T) {
	g, ticket := newListener(t)
	for _, name := range []string{"first", "second", "third"} {
		conn, err := DialBack(t.Context(), ticket)
		if err != nil {
			t.Fatal(err)
		}
		_, _ = io.WriteString(conn, name)
		_ = conn.Close()
		stream, err := g.Accept(t.Context())
		if err != nil {
			t.Fatal(err)
		}
		if got, _ := io.ReadAll(stream); string(got) != name {
			t.Errorf("read %q, want %q", got, name)
		}
		_ = stream.Close()
	}
	g.Close()
	if _, err := g.Accept(t.Context()); err == nil {
		t.Error("a closed listener accepted an agent")
	}
}

func TestAnotherJobsTicketIsRefused(t *testing.T) {
	_, ticket := newListener(t)
	if _, err := DialBack(t.Context(), "x"+ticket); err == nil || !strings.Contains(err.Error(), "another job") {
		t.Errorf("got %v", err)
	}
}

func FuzzParseTicket(f *testing.F) {
	for _, bad := range []string{"", "..", "s", "s.22", "s.22.", ".22.YQ", "s.x.YQ", "s.70000.YQ", "s.22.!", "s.22.YQ.YQ"} {
		if _, _, _, err := parseTicket(bad); err == nil {
			f.Errorf("%q was accepted", bad)
		}
		f.Add(bad)
	}
	f.Fuzz(func(t *testing.T, ticket string) {
		if secret, _, addresses, err := parseTicket(ticket); err == nil && (secret == "" || len(addresses) == 0) {
			t.Errorf("%q gave secret %q and addresses %q", ticket, secret, addresses)
		}
	})
}
