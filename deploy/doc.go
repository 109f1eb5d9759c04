// Package deploy holds only the tests of the deployment files and the release, which `make test-deploy` runs.
package deploy
