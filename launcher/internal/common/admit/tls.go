package admit

import (
	"crypto/ed25519"
	"crypto/rand"
	"crypto/sha256"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"math/big"
)

// ErrOtherJob matches the error of a handshake with a peer that has another secret.
var ErrOtherJob = errors.New("the other end belongs to another job")

// MutualTLS serves either end. It derives one key from the secret, which both ends must
// prove to hold. The secret must be random, as the certificate lets anyone test guesses.
func MutualTLS(secret string) (*tls.Config, error) {
	seed := sha256.Sum256([]byte(secret))
	key := ed25519.NewKeyFromSeed(seed[:])
	config, err := selfSigned(key)
	if err != nil {
		return nil, err
	}
	config.ClientAuth = tls.RequireAnyClientCert
	config.InsecureSkipVerify = true // VerifyConnection pins the key instead.
	config.VerifyConnection = func(state tls.ConnectionState) error {
		if !key.Public().(ed25519.PublicKey).Equal(state.PeerCertificates[0].PublicKey) {
			return ErrOtherJob
		}
		return nil
	}
	return config, nil
}

// AnonymousTLS is for a server whose peers prove themselves after the handshake. It only
// encrypts.
func AnonymousTLS() (*tls.Config, error) {
	_, key, err := ed25519.GenerateKey(nil)
	if err != nil {
		return nil, err
	}
	return selfSigned(key)
}

func selfSigned(key ed25519.PrivateKey) (*tls.Config, error) {
	template := &x509.Certificate{SerialNumber: big.NewInt(1)}
	cert, err := x509.CreateCertificate(rand.Reader, template, template, key.Public(), key)
	if err != nil {
		return nil, fmt.Errorf("making the job's certificate: %w", err)
	}
	return &tls.Config{
		MinVersion:             tls.VersionTLS13,
		SessionTicketsDisabled: true,
		Certificates:           []tls.Certificate{{Certificate: [][]byte{cert}, PrivateKey: key}},
	}, nil
}
