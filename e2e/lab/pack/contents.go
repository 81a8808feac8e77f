package main

import (
	"os/exec"
	"path"
	"path/filepath"
	"regexp"
	"strings"

	"github.com/kubeboot/kubeboot/release"
)

// shellImage is for the tests' own pods. No image of Kubernetes' has a shell.
const shellImage = "docker.io/library/busybox:lab"

// contents is an image's files, each with the host's file that it is copied from.
type contents struct {
	entrypoint string
	files      map[string]string
}

// contentsOf gives an image no program that the official one lacks, so that no test can lean on one.
func contentsOf(image, bin, debian string) (contents, error) {
	name, tag, _ := strings.Cut(path.Base(image), ":")
	c := contents{entrypoint: "/usr/local/bin/" + name, files: map[string]string{}}
	switch name {
	case "busybox":
		c.entrypoint, bin = "/busybox", filepath.Join(debian, "bin")
	case "pause", "coredns":
		c.entrypoint = "/" + name
	case "etcd":
		c.files["/usr/local/bin/etcdctl"] = filepath.Join(bin, "etcdctl")
		if !release.TagIsNewer("3.6.5", tag) { // 3.5.24-0 seems to have it too, but no release of the lab names that
			c.files["/usr/local/bin/etcdutl"] = filepath.Join(bin, "etcdutl")
		}
	}
	c.files[c.entrypoint] = filepath.Join(bin, name)
	if strings.HasPrefix(name, "kube-") {
		// The official programs are static, and conda-forge's are not.
		for _, library := range []string{"/lib64/ld-linux-x86-64.so.2", "/lib/x86_64-linux-gnu/libc.so.6"} {
			c.files[library] = filepath.Join(debian, "lib/x86_64-linux-gnu", path.Base(library))
		}
	}
	if name == "kube-proxy" {
		return c, c.addFirewallTools(debian)
	}
	return c, nil
}

var linkedLibrary = regexp.MustCompile(`=> (/\S+)`)

// addFirewallTools adds what kube-proxy runs, with the libraries and extensions that those load.
func (c contents) addFirewallTools(debian string) error {
	tools := map[string]string{"/usr/sbin/nft": "/usr/sbin/nft", "/usr/sbin/conntrack": "/usr/sbin/conntrack"}
	for _, name := range strings.Fields("iptables iptables-save iptables-restore ip6tables ip6tables-save ip6tables-restore") {
		tools["/usr/sbin/"+name] = "/usr/sbin/xtables-nft-multi"
	}
	extensions, err := filepath.Glob(filepath.Join(debian, "usr/lib/x86_64-linux-gnu/xtables/*"))
	if err != nil {
		return err
	}
	for _, file := range extensions {
		file = strings.TrimPrefix(file, debian)
		tools[file] = file
	}
	ldd := exec.Command("chroot", debian, "ldd")
	for name, source := range tools {
		c.files[name], ldd.Args = filepath.Join(debian, source), append(ldd.Args, source)
	}
	linked, err := ldd.Output()
	for _, match := range linkedLibrary.FindAllStringSubmatch(string(linked), -1) {
		c.files[match[1]] = filepath.Join(debian, match[1])
	}
	c.files["/etc/protocols"] = filepath.Join(debian, "etc/protocols")
	return err
}
