package cluster

import (
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"os"

	"github.com/segmentio/kafka-go/sasl"
	"github.com/segmentio/kafka-go/sasl/plain"
	"github.com/segmentio/kafka-go/sasl/scram"
)

// tlsConfig reads the URL's files. It returns nil without TLS.
func (e *Endpoint) tlsConfig() (*tls.Config, error) {
	if e.tls == "disable" {
		return nil, nil
	}
	config := &tls.Config{}
	if e.caFile != "" {
		pem, err := os.ReadFile(e.caFile)
		if err != nil {
			return nil, fmt.Errorf("cannot read the Kafka URL's ca_file: %w: correct the path", err)
		}
		if config.RootCAs = x509.NewCertPool(); !config.RootCAs.AppendCertsFromPEM(pem) {
			return nil, fmt.Errorf("the Kafka URL's ca_file %s holds no certificate: name a PEM file", e.caFile)
		}
	}
	if e.certFile != "" {
		pair, err := tls.LoadX509KeyPair(e.certFile, e.keyFile)
		if err != nil {
			return nil, fmt.Errorf("cannot use the Kafka URL's cert_file and key_file: %w: name a certificate and its key, in PEM and with no passphrase", err)
		}
		config.Certificates = []tls.Certificate{pair}
	}
	if e.tls == "verify-ca" {
		// crypto/tls cannot leave out the host name alone, so the chain is verified here.
		config.InsecureSkipVerify = true
		config.VerifyConnection = func(state tls.ConnectionState) error {
			options := x509.VerifyOptions{Roots: config.RootCAs, Intermediates: x509.NewCertPool()}
			for _, cert := range state.PeerCertificates[1:] {
				options.Intermediates.AddCert(cert)
			}
			if _, err := state.PeerCertificates[0].Verify(options); err != nil {
				return &tls.CertificateVerificationError{Err: err}
			}
			return nil
		}
	}
	return config, nil
}

// mechanism returns nil without SASL.
func (e *Endpoint) mechanism() (sasl.Mechanism, error) {
	hash := scram.SHA256
	switch e.sasl {
	case "":
		return nil, nil
	case "plain":
		return plain.Mechanism{Username: e.user, Password: e.password}, nil
	case "scram-sha-512":
		hash = scram.SHA512
	}
	m, err := scram.Mechanism(hash, e.user, e.password)
	if err != nil {
		// Its text quotes the password.
		return nil, errors.New("the Kafka URL's user or password has a character that SCRAM forbids: choose another")
	}
	return m, nil
}
