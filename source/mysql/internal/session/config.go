// Package session connects to the server, runs statements, and sorts its errors.
//
// go-mysql logs in. From then on packets are read here, into one buffer, since the library copies each several
// times and cannot give up a read at a deadline without losing its place.
package session

import (
	"cmp"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"net"
	"net/url"
	"os"
	"slices"
	"strconv"
	"strings"
)

// Config is what a URL says.
type Config struct {
	Database string
	// ServerID is 0 unless the URL gives one.
	ServerID uint32

	host, address, user, password string
	mode                          string
	caFile, certFile, keyFile     string
}

var tlsModes = []string{"disable", "prefer", "require", "verify-ca", "verify-full"}

// Parse reads a URL. Its errors quote no part of it, since a password that is not escaped can land in any.
func Parse(raw string) (*Config, error) {
	const form = "write mysql://USER:PASSWORD@HOST:3306/DATABASE, and percent-encode special characters"
	u, err := url.Parse(raw)
	if err != nil || u.Scheme != "mysql" && u.Scheme != "mariadb" || u.Hostname() == "" || u.Fragment != "" ||
		strings.Contains(u.EscapedPath(), "@") {
		return nil, errors.New("the source URL is not valid: " + form)
	}
	c := &Config{Database: strings.TrimPrefix(u.Path, "/"), host: u.Hostname(), user: u.User.Username()}
	c.address = net.JoinHostPort(c.host, cmp.Or(u.Port(), "3306"))
	if c.password, _ = u.User.Password(); c.user == "" || c.Database == "" {
		return nil, errors.New("the source URL needs a user and a database: " + form)
	}
	query, err := url.ParseQuery(u.RawQuery)
	var serverID string
	for name, into := range map[string]*string{
		"tls": &c.mode, "ca_file": &c.caFile, "cert_file": &c.certFile, "key_file": &c.keyFile, "server_id": &serverID,
	} {
		*into = query.Get(name)
		delete(query, name)
	}
	if err != nil || len(query) > 0 {
		return nil, errors.New("the source URL has an unknown parameter: use tls, ca_file, cert_file, key_file or server_id")
	}
	if serverID != "" {
		id, err := strconv.ParseUint(serverID, 10, 32)
		if c.ServerID = uint32(id); err != nil || id == 0 {
			return nil, errors.New("server_id in the source URL is not valid: use a number from 1 to 4294967295")
		}
	}
	return c, c.settleTLS()
}

func (c *Config) settleTLS() error {
	switch {
	case c.caFile != "":
		c.mode = cmp.Or(c.mode, "verify-full")
	case c.certFile != "":
		c.mode = cmp.Or(c.mode, "require")
	default:
		c.mode = cmp.Or(c.mode, "prefer")
	}
	switch {
	case !slices.Contains(tlsModes, c.mode):
		return errors.New("tls in the source URL is not valid: use one of " + strings.Join(tlsModes, ", "))
	case c.caFile != "" && !strings.HasPrefix(c.mode, "verify"):
		return errors.New("ca_file in the source URL has no effect with that tls mode: use tls=verify-full or tls=verify-ca")
	case c.caFile == "" && c.mode == "verify-ca":
		return errors.New("tls=verify-ca in the source URL would accept any public certificate: add ca_file")
	case (c.certFile == "") != (c.keyFile == ""):
		return errors.New("the source URL has only one of cert_file and key_file: give both")
	}
	return nil
}

// tlsConfig reads the files anew for each connection, so that they can be replaced while rowtide runs.
func (c *Config) tlsConfig() (*tls.Config, error) {
	config := &tls.Config{ServerName: c.host, InsecureSkipVerify: c.mode != "verify-full"}
	if c.caFile != "" {
		pem, err := os.ReadFile(c.caFile)
		if err != nil {
			return nil, fmt.Errorf("%w: check ca_file in the source URL", err)
		}
		if config.RootCAs = x509.NewCertPool(); !config.RootCAs.AppendCertsFromPEM(pem) {
			return nil, fmt.Errorf("%s holds no PEM certificate: check ca_file in the source URL", c.caFile)
		}
	}
	if c.certFile != "" {
		pair, err := tls.LoadX509KeyPair(c.certFile, c.keyFile)
		if err != nil {
			return nil, fmt.Errorf("%w: check cert_file and key_file in the source URL", err)
		}
		config.Certificates = []tls.Certificate{pair}
	}
	if c.mode == "verify-ca" {
		config.VerifyConnection = func(s tls.ConnectionState) error {
			options := x509.VerifyOptions{Roots: config.RootCAs, Intermediates: x509.NewCertPool()}
			for _, link := range s.PeerCertificates[1:] {
				options.Intermediates.AddCert(link)
			}
			if _, err := s.PeerCertificates[0].Verify(options); err != nil {
				return &tls.CertificateVerificationError{Err: err}
			}
			return nil
		}
	}
	return config, nil
}
