package testbed

import (
	"crypto/x509"
	"encoding/pem"
	"os"
	"path/filepath"
	"syscall"
	"testing"
)

// ServeTLS gives a server from OwnPostgres a certificate for 127.0.0.1 from a new CA, and returns the file of that
// CA's own. Open connections stay as they are.
func (db *PGDatabase) ServeTLS(t testing.TB) (caFile string) {
	t.Helper()
	cert, ca, err := loopbackCertificate()
	must(t, err)
	key, err := x509.MarshalPKCS8PrivateKey(cert.PrivateKey)
	must(t, err)
	info, err := os.Stat(db.Server.DataDir)
	must(t, err)
	for name, text := range map[string][]byte{"server.crt": certificatePEM(cert), "server.key": pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: key})} {
		file := filepath.Join(db.Server.DataDir, name)
		must(t, os.WriteFile(file, text, 0o600))
		must(t, os.Chown(file, int(info.Sys().(*syscall.Stat_t).Uid), -1))
	}
	caFile = filepath.Join(t.TempDir(), "ca.pem")
	must(t, os.WriteFile(caFile, ca, 0o600))
	db.Set(t, "ssl", "on")
	awaitPostgres(t, "the new certificate", func() bool {
		_, err := QueryPostgres(t.Context(), db.URL+"?sslmode=verify-full&sslrootcert="+caFile, "SELECT")
		return err == nil
	})
	return caFile
}
