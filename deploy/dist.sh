#!/bin/sh
# Writes an archive for each OS/ARCH that is given, and their checksums, to dist/.
set -eu
cd "$(dirname "$0")/.."

rm -rf dist
mkdir dist
for platform; do
	os=${platform%/*} arch=${platform#*/}
	# The CPU levels are pinned, so that the builder's own settings cannot narrow where the binary runs.
	CGO_ENABLED=0 GOOS=$os GOARCH=$arch GOAMD64=v1 GOARM64=v8.0 go build -trimpath -buildvcs=true -o dist/rowtide ./cmd/rowtide
	version=$(go version -m dist/rowtide | awk '$1 == "mod" { print $3 }')
	name=rowtide_${version}_${os}_$arch
	# Unlike tar, Git gives every file the commit's time and one owner, in one order.
	git -c tar.umask=022 archive --prefix="$name/" --add-file=dist/rowtide --output="dist/$name.tar.gz" \
		HEAD LICENSE README.md docs deploy ':!deploy/*.go' ':!deploy/dist.sh'
	rm dist/rowtide
done

cd dist
if command -v sha256sum >/dev/null; then
	sha256sum -- *.tar.gz
else
	shasum -a 256 -- *.tar.gz
fi >checksums.txt
cat checksums.txt
