package mysql_test

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"net"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/rowtide/rowtide/change"
	"github.com/rowtide/rowtide/internal/testbed"
	st "github.com/rowtide/rowtide/source/internal/sourcetest"
)

type certificate struct {
	*x509.Certificate
	key           *ecdsa.PrivateKey
	file, keyFile string
}

// issue makes a certificate for 127.0.0.1, or an authority's if there is no signer.
func issue(t *testing.T, name string, signer *certificate) *certificate {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	st.Must(t, err)
	dir := t.TempDir()
	c := &certificate{key: key, file: filepath.Join(dir, "cert.pem"), keyFile: filepath.Join(dir, "key.pem"), Certificate: &x509.Certificate{
		Subject: pkix.Name{CommonName: name}, NotBefore: time.Now().Add(-time.Hour), NotAfter: time.Now().Add(time.Hour),
		IPAddresses: []net.IP{net.IPv4(127, 0, 0, 1)}, IsCA: signer == nil, BasicConstraintsValid: true,
	}}
	if signer == nil {
		signer = c
	}
	der, err := x509.CreateCertificate(rand.Reader, c.Certificate, signer.Certificate, key.Public(), signer.key)
	st.Must(t, err)
	keyDER, err := x509.MarshalPKCS8PrivateKey(key)
	st.Must(t, err)
	st.Must(t, os.WriteFile(c.file, pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: der}), 0o600))
	st.Must(t, os.WriteFile(c.keyFile, pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: keyDER}), 0o600))
	return c
}

func TestTLS(t *testing.T) {
	t.Parallel()
	ca, otherCA := issue(t, "ca", nil), issue(t, "other ca", nil)
	host, client, stranger := issue(t, "host", ca), issue(t, "client", ca), issue(t, "stranger", otherCA)
	for name, own := range map[string]func(testing.TB, ...string) *testbed.MyDatabase{"mysql": testbed.OwnMySQL, "mariadb": testbed.OwnMariaDB} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			db := own(t, "ssl_ca="+ca.file, "ssl_cert="+host.file, "ssl_key="+host.keyFile)
			f := setUp(t, on(db), plainTable)
			_, secure := db.User(t, "REQUIRE SSL", readerGrants...)
			_, certified := db.User(t, "REQUIRE X509", readerGrants...)
			misnamed, trusting := strings.Replace(secure, "127.0.0.1", "localhost", 1), "?ca_file="+ca.file
			for url, want := range map[string]string{
				secure:                                            "",
				secure + "?tls=require":                           "",
				secure + trusting:                                 "",
				misnamed + trusting + "&tls=verify-ca":            "",
				secure + "?tls=disable":                           "requires TLS",
				secure + "?tls=verify-full":                       "unknown authority",
				secure + "?ca_file=" + otherCA.file:               "unknown authority",
				secure + "?ca_file=" + ca.keyFile:                 "no PEM certificate",
				secure + "?ca_file=" + ca.file + ".not":           "check ca_file",
				misnamed + trusting:                               "localhost",
				certified + trusting:                              "or a certificate",
				secure + "?tls=verify-ca&ca_file=" + otherCA.file: "unknown authority",
			} {
				if err := identify(t, url); want == "" {
					st.Must(t, err)
				} else {
					st.Fails(t, err, nil, want)
					st.Classified(t, err, change.Permanent, false)
				}
			}

			st.Fails(t, identify(t, certified+trusting+"&cert_file="+stranger.file+"&key_file="+stranger.keyFile), nil, "cert_file")

			f.connect(certified + trusting + "&cert_file=" + client.file + "&key_file=" + client.keyFile).follow()
			// A read that gave up at its deadline must leave TLS able to go on.
			room := st.Boundless()
			_, err := f.Log.Next(f.Batches(room), room, time.Now().Add(time.Millisecond))
			st.Must(t, err)
			st.Lines(t, st.Show(f.exec("INSERT INTO t VALUES (1, 1)").Drain()...), "c 1 1")
			st.Lines(t, st.Show(f.Load(f.Chosen[0])...), "r 1 1")

			_, err = f.connect(secure + "?ca_file=" + otherCA.file).TryFollow()
			st.Fails(t, err, nil, "unknown authority")
		})
	}
}

func TestTLSIsNotGivenUpUnlessPreferred(t *testing.T) {
	plain := greeter(t, "\x0a8.0\x00"+strings.Repeat("\x00", 13)+"\x00\x02")
	st.Fails(t, identify(t, plain+"?tls=require"), nil, "does not offer TLS")
}
