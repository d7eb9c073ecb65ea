// Floor does the least that starts a job, to show how much of a launcher's time
// cannot be saved. It logs in to all hosts at once and has their shells start
// the ranks. It checks nothing, prefixes nothing and cleans up nothing.
//
//	floor SLOTS HOST,HOST... PROGRAM [ARG...]
//
// The host "localhost" alone means no login.
package main

import (
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"os"
	"os/exec"
	"strconv"
	"strings"
	"sync"

	"golang.org/x/crypto/ssh"
	"golang.org/x/sync/errgroup"
)

func main() {
	if len(os.Args) < 4 {
		log.Fatal("usage: floor SLOTS HOST,HOST... PROGRAM [ARG...]")
	}
	slots, err := strconv.Atoi(os.Args[1])
	if err != nil {
		log.Fatal(err)
	}
	if os.Args[2] == "localhost" {
		err = runHere(slots, os.Args[3:])
	} else {
		err = runOn(strings.Split(os.Args[2], ","), slots, os.Args[3:])
	}
	if err != nil {
		log.Fatal(err)
	}
}

func runHere(slots int, argv []string) error {
	var ranks errgroup.Group
	for range slots {
		rank := exec.Command(argv[0], argv[1:]...)
		rank.Stdout, rank.Stderr = os.Stdout, os.Stderr
		ranks.Go(rank.Run)
	}
	return ranks.Wait()
}

func runOn(hosts []string, slots int, argv []string) error {
	key, err := os.ReadFile(os.Getenv("HOME") + "/.ssh/id_ed25519")
	if err != nil {
		return err
	}
	signer, err := ssh.ParsePrivateKey(key)
	if err != nil {
		return err
	}
	config := &ssh.ClientConfig{
		User: os.Getenv("USER"), Auth: []ssh.AuthMethod{ssh.PublicKeys(signer)},
		HostKeyCallback: ssh.InsecureIgnoreHostKey(), // it only ever meets test hosts
	}
	listener, err := net.Listen("tcp4", "head:0")
	if err != nil {
		return err
	}
	go func() { log.Fatal(http.Serve(listener, new(store))) }()

	var logins errgroup.Group
	for index, host := range hosts {
		script := fmt.Sprintf("export HOROVOD_GLOO_RENDEZVOUS_ADDR=%s HOROVOD_GLOO_RENDEZVOUS_PORT=%d HOROVOD_HOSTNAME=%s"+
			" HOROVOD_GLOO_IFACE=eth0 HOROVOD_SIZE=%d HOROVOD_LOCAL_SIZE=%d HOROVOD_CROSS_RANK=%d HOROVOD_CROSS_SIZE=%d\n",
			listener.Addr().(*net.TCPAddr).IP, listener.Addr().(*net.TCPAddr).Port, host, len(hosts)*slots, slots, index, len(hosts))
		for local := range slots {
			// The benchmark's arguments hold no quotes.
			script += fmt.Sprintf("HOROVOD_RANK=%d HOROVOD_LOCAL_RANK=%d '%s' &\n", index*slots+local, local, strings.Join(argv, "' '"))
		}
		logins.Go(func() error { return runScript(host, config, script+"wait") })
	}
	return logins.Wait()
}

func runScript(host string, config *ssh.ClientConfig, script string) error {
	client, err := ssh.Dial("tcp", host+":22", config)
	if err != nil {
		return err
	}
	session, err := client.NewSession()
	if err != nil {
		return err
	}
	session.Stdout, session.Stderr = os.Stdout, os.Stderr
	return session.Run(script)
}

// A store is the barest rendezvous that serves one hvd.init(). It never deletes.
type store struct{ values sync.Map }

func (s *store) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	switch r.Method {
	case http.MethodPut:
		value, _ := io.ReadAll(r.Body)
		s.values.Store(r.URL.Path, value)
	case http.MethodGet:
		value, found := s.values.Load(r.URL.Path)
		if !found {
			w.WriteHeader(http.StatusNotFound)
			return
		}
		w.Header().Set("Content-Length", strconv.Itoa(len(value.([]byte))))
		_, _ = w.Write(value.([]byte))
	}
}
