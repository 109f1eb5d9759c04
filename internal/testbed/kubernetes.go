package testbed

import (
	"bytes"
	"cmp"
	"context"
	"crypto/rand"
	"crypto/rsa"
	"crypto/x509"
	"encoding/pem"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
)

const kubernetesVersion = "1.34.3"

const kubeconfig = `apiVersion: v1
kind: Config
current-context: test
contexts: [{name: test, context: {cluster: test, user: test}}]
clusters: [{name: test, cluster: {server: "https://%s", certificate-authority: apiserver.crt}}]
users: [{name: test, user: {token: %s}}]
`

// A Cluster is Kubernetes' API server alone. It validates, admits and stores objects, but nothing acts on them.
type Cluster struct {
	dir, kubectl, helm string
}

// Kubernetes starts a private cluster.
func Kubernetes(t testing.TB) *Cluster {
	t.Helper()
	etcd, peer, api := freeAddress(t), freeAddress(t), freeAddress(t)
	store := exec.Command(condaProgram(t, "etcd", "3.4.16", "etcd"), "--data-dir=data",
		"--listen-client-urls=http://"+etcd, "--advertise-client-urls=http://"+etcd, "--listen-peer-urls=http://"+peer,
		"--initial-advertise-peer-urls=http://"+peer, "--initial-cluster=default=http://"+peer)
	must(t, ownWorkspace(t, "etcd").serve(t.Context(), store, func(context.Context) error {
		conn, err := net.Dial("tcp", etcd)
		if err != nil {
			return err
		}
		return conn.Close()
	}))

	ws := ownWorkspace(t, "kubernetes")
	key, err := rsa.GenerateKey(rand.Reader, 2048)
	must(t, err)
	token := rand.Text()
	for name, content := range map[string][]byte{
		"accounts.key": pem.EncodeToMemory(&pem.Block{Type: "RSA PRIVATE KEY", Bytes: x509.MarshalPKCS1PrivateKey(key)}),
		"tokens.csv":   []byte(token + ",test,test,system:masters\n"),
		"kubeconfig":   fmt.Appendf(nil, kubeconfig, api, token),
	} {
		must(t, os.WriteFile(filepath.Join(ws.Dir, name), content, 0o600))
	}
	c := &Cluster{dir: ws.Dir, kubectl: condaProgram(t, "kubernetes-client", kubernetesVersion, "kubectl"), helm: Helm(t)}
	host, port, _ := strings.Cut(api, ":")
	server := exec.Command(condaProgram(t, "kubernetes-server", kubernetesVersion, "kube-apiserver"),
		"--etcd-servers=http://"+etcd, "--bind-address="+host, "--advertise-address="+host, "--secure-port="+port,
		"--endpoint-reconciler-type=none", "--service-cluster-ip-range=10.96.0.0/16", "--cert-dir=.",
		"--token-auth-file=tokens.csv", "--service-account-issuer=https://"+api,
		"--service-account-key-file=accounts.key", "--service-account-signing-key-file=accounts.key")
	must(t, ws.serve(t.Context(), server, func(context.Context) error {
		_, err := c.Kubectl("", "get", "--raw=/readyz")
		return err
	}))
	return c
}

// Kubectl runs kubectl on the input, and returns its standard output.
func (c *Cluster) Kubectl(input string, args ...string) (string, error) {
	return c.client(c.kubectl, input, args)
}

// Helm is Kubectl for helm.
func (c *Cluster) Helm(input string, args ...string) (string, error) {
	return c.client(c.helm, input, args)
}

func (c *Cluster) client(program, input string, args []string) (string, error) {
	var stderr bytes.Buffer
	cmd := exec.Command(program, args...)
	cmd.Stdin, cmd.Stderr = strings.NewReader(input), &stderr
	// Nothing is inherited, so no setting of the user's can lead to another cluster.
	cmd.Env = []string{"HOME=" + c.dir, "KUBECONFIG=" + filepath.Join(c.dir, "kubeconfig")}
	out, err := cmd.Output()
	if err != nil {
		err = fmt.Errorf("%s: %w\n%s%s", cmd, err, out, &stderr)
	}
	return string(out), err
}

// Helm returns the path of Helm, in the version that ROWTIDE_TEST_HELM_VERSION names if it is set.
func Helm(t testing.TB) string {
	t.Helper()
	return condaProgram(t, "kubernetes-helm", cmp.Or(os.Getenv("ROWTIDE_TEST_HELM_VERSION"), "4.2.0"), "helm")
}

// Compose returns the path of Docker Compose, whose `config` needs no Docker engine.
func Compose(t testing.TB) string {
	t.Helper()
	return condaProgram(t, "docker-compose", "5.5.1", "docker-compose")
}

func condaProgram(t testing.TB, name, version, program string) string {
	t.Helper()
	bin, err := conda(t.Context(), name, version)
	must(t, err)
	return filepath.Join(bin, program)
}

func ownWorkspace(t testing.TB, name string) *Workspace {
	t.Helper()
	ws, err := NewWorkspace(name, syscall.SIGKILL)
	must(t, err)
	t.Cleanup(func() { must(t, ws.Close()) })
	return ws
}

func freeAddress(t testing.TB) string {
	t.Helper()
	address, err := FreeAddress()
	must(t, err)
	return address
}
