// Command dist writes the modules of a repository's HEAD as a file GOPROXY.
//
//	dist REPOSITORY VERSION OUTPUT
//
// It writes the root module, and each nested one that has a package for others to import. For each of those it prints a line:
// the version's git tag, and the import paths of those packages.
package main

import (
	"archive/zip"
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"go/parser"
	"go/token"
	"io"
	"io/fs"
	"os"
	"os/exec"
	"path"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/mod/modfile"
	"golang.org/x/mod/module"
	modzip "golang.org/x/mod/zip"
)

func main() {
	if len(os.Args) != 4 {
		fmt.Fprintln(os.Stderr, "usage: dist REPOSITORY VERSION OUTPUT")
		os.Exit(2)
	}
	if err := run(os.Args[1], os.Args[2], os.Args[3], os.Stdout); err != nil {
		fmt.Fprintln(os.Stderr, "dist:", err)
		os.Exit(1)
	}
}

// release is one version of a repository's modules.
type release struct {
	repository, version, output string
	root                        string // the root module's path
	time                        string // of the commit
}

func run(repository, version, output string, stdout io.Writer) (err error) {
	r := release{version: version, output: output}
	if r.repository, err = filepath.Abs(repository); err != nil {
		return err
	}
	names, err := r.git("ls-tree", "-r", "-z", "--name-only", "HEAD")
	if err != nil {
		return err
	}
	time, err := r.git("log", "-1", "--no-show-signature", "--format=%cI")
	if err != nil {
		return err
	}
	root, err := r.git("cat-file", "blob", "HEAD:go.mod")
	if err != nil {
		return err
	}
	r.root, r.time = modfile.ModulePath(root), string(bytes.TrimSpace(time))

	dirs := []string{""}
	for name := range strings.SplitSeq(string(names), "\x00") {
		if dir, ok := strings.CutSuffix(name, "/go.mod"); ok && public(dir) {
			dirs = append(dirs, dir)
		}
	}
	for _, dir := range dirs {
		packages, err := r.publish(dir)
		if err != nil {
			return fmt.Errorf("%s: %w", path.Join(r.root, dir), err)
		}
		if len(packages) > 0 {
			fmt.Fprintln(stdout, path.Join(dir, version), strings.Join(packages, " "))
		}
	}
	return nil
}

func (r *release) git(args ...string) ([]byte, error) {
	out, err := exec.Command("git", append([]string{"-C", r.repository}, args...)...).Output()
	if exit, ok := errors.AsType[*exec.ExitError](err); ok {
		err = fmt.Errorf("git %s: %s", args[0], bytes.TrimSpace(exit.Stderr))
	}
	return out, err
}

// public reports whether another module may import what is in a directory.
func public(dir string) bool {
	return !slices.ContainsFunc(strings.Split(dir, "/"), func(name string) bool { return name == "internal" || name == "testdata" })
}

// publish writes the module in dir, if it has packages to import, and returns them.
func (r *release) publish(dir string) (packages []string, err error) {
	m := module.Version{Path: path.Join(r.root, dir), Version: r.version}
	var archive bytes.Buffer
	if err := modzip.CreateFromVCS(&archive, m, r.repository, "HEAD", dir); err != nil {
		return nil, err
	}
	reader, err := zip.NewReader(bytes.NewReader(archive.Bytes()), int64(archive.Len()))
	if err != nil {
		return nil, err
	}
	files, err := fs.Sub(reader, m.String())
	if err != nil {
		return nil, err
	}
	if packages, err = importable(files, m.Path); err != nil || len(packages) == 0 {
		return nil, err
	}
	mod, err := fs.ReadFile(files, "go.mod")
	if err != nil {
		return nil, err
	}
	if err := r.check(m, mod); err != nil {
		return nil, err
	}
	return packages, r.write(m, mod, archive.Bytes())
}

// importable lists the packages of a module that are no commands, and declare something outside their tests.
func importable(files fs.FS, modulePath string) (packages []string, err error) {
	err = fs.WalkDir(files, ".", func(name string, entry fs.DirEntry, err error) error {
		if err != nil || entry.IsDir() || path.Ext(name) != ".go" || strings.HasSuffix(name, "_test.go") || !public(name) {
			return err
		}
		source, err := fs.ReadFile(files, name)
		if err != nil {
			return err
		}
		file, err := parser.ParseFile(token.NewFileSet(), name, source, parser.SkipObjectResolution)
		if err == nil && file.Name.Name != "main" && len(file.Decls) > 0 {
			packages = append(packages, path.Join(modulePath, path.Dir(name)))
		}
		return err
	})
	slices.Sort(packages)
	return slices.Compact(packages), err
}

// check refuses a go.mod that works only through its replace directives, which a user's build ignores.
func (r *release) check(m module.Version, mod []byte) error {
	file, err := modfile.ParseLax("go.mod", mod, nil)
	if err != nil {
		return err
	}
	if declared := modfile.ModulePath(mod); declared != m.Path {
		return fmt.Errorf("go.mod declares the module %q, which is not where it lies", declared)
	}
	for _, need := range file.Require {
		if strings.HasPrefix(need.Mod.Path+"/", r.root+"/") && need.Mod.Version != r.version {
			return fmt.Errorf("go.mod requires %s, and this release is %s", need.Mod, r.version)
		}
	}
	return nil
}

func (r *release) write(m module.Version, mod, archive []byte) error {
	escaped, err := module.EscapePath(m.Path)
	if err != nil {
		return err
	}
	version, err := module.EscapeVersion(m.Version)
	if err != nil {
		return err
	}
	info, err := json.Marshal(struct{ Version, Time string }{m.Version, r.time})
	if err != nil {
		return err
	}
	dir := filepath.Join(r.output, filepath.FromSlash(escaped), "@v")
	err = os.MkdirAll(dir, 0o777)
	for name, contents := range map[string][]byte{
		"list": []byte(m.Version + "\n"), version + ".info": info, version + ".mod": mod, version + ".zip": archive,
	} {
		if err == nil {
			err = os.WriteFile(filepath.Join(dir, name), contents, 0o666)
		}
	}
	return err
}
