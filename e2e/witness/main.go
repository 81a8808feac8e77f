// Witness is a client that uses a cluster while a lab test changes it, and
// appends a line to LOG for each request: the time, the outcome, and a detail.
//
//	witness write LOG KUBECONFIG LABEL   creates ConfigMaps through the node's balancer
//	witness call LOG                     calls the API from a pod, as its service account
package main

import (
	"bytes"
	"cmp"
	"context"
	"fmt"
	"io"
	"log"
	"net/http"
	"os"
	"strings"
	"time"

	utilnet "k8s.io/apimachinery/pkg/util/net"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
)

const (
	writeEvery = 250 * time.Millisecond
	callEvery  = time.Second
	timeout    = 5 * time.Second
)

func main() {
	if len(os.Args) < 3 {
		log.Fatal("usage: witness write LOG KUBECONFIG LABEL | call LOG")
	}
	file, err := os.OpenFile(os.Args[2], os.O_APPEND|os.O_CREATE|os.O_WRONLY, 0o600)
	if err != nil {
		log.Fatal(err)
	}
	if os.Args[1] == "write" && len(os.Args) == 5 {
		log.Fatal(write(file, os.Args[3], os.Args[4]))
	}
	log.Fatal(call(file))
}

// write takes up new credentials as soon as the kubeconfig has them. It does
// not wait for one write before the next, so a gap is a time with no service.
func write(out io.Writer, kubeconfig, label string) error {
	var loaded []byte
	var client *http.Client
	for i, tick := 0, time.Tick(writeEvery); ; i++ {
		if data, err := os.ReadFile(kubeconfig); err == nil && len(data) > 0 && !bytes.Equal(data, loaded) {
			config, err := clientcmd.RESTConfigFromKubeConfig(data)
			if err != nil {
				return err
			}
			config.ServerName = "kubernetes.default.svc"
			if client, err = rest.HTTPClientFor(config); err != nil {
				return err
			}
			loaded = data
		}
		if client == nil {
			return fmt.Errorf("cannot read %s", kubeconfig)
		}
		name := fmt.Sprint(label, "-", i)
		go request(out, client, http.MethodPost, "https://127.0.0.1:7445/api/v1/namespaces/default/configmaps",
			fmt.Sprintf(`{"metadata": {"name": %q, "labels": {"writer": %q}}}`, name, label), name)
		<-tick
	}
}

// call reads the CA once and the token as client-go does. Each call has a new
// connection, so that it meets every server's present certificate.
func call(out io.Writer) error {
	config, err := rest.InClusterConfig()
	if err != nil {
		return err
	}
	client, err := rest.HTTPClientFor(config)
	if err != nil {
		return err
	}
	for pod, tick := os.Getenv("HOSTNAME"), time.Tick(callEvery); ; <-tick {
		request(out, client, http.MethodGet, config.Host+"/api", "", pod)
		utilnet.CloseIdleConnectionsFor(client.Transport)
	}
}

// request notes "ok", "refused" for a failure of trust, or "failed" for any other.
func request(out io.Writer, client *http.Client, method, url, body, name string) {
	ctx, cancel := context.WithTimeout(context.Background(), timeout)
	defer cancel()
	status, err := send(ctx, client, method, url, body)
	outcome := "ok " + name
	if err != nil || status >= http.StatusMultipleChoices {
		detail := fmt.Sprint(cmp.Or(err, fmt.Errorf("HTTP %d", status)))
		outcome = "failed " + name + " " + detail
		if status == http.StatusUnauthorized || strings.Contains(detail, "x509:") || strings.Contains(detail, "remote error: tls:") {
			outcome = "refused " + name + " " + detail
		}
	}
	fmt.Fprintln(out, time.Now().UTC().Format(time.RFC3339Nano), outcome)
}

func send(ctx context.Context, client *http.Client, method, url, body string) (status int, err error) {
	request, err := http.NewRequestWithContext(ctx, method, url, strings.NewReader(body))
	if err != nil {
		return 0, err
	}
	request.Header.Set("Content-Type", "application/json")
	reply, err := client.Do(request)
	if err != nil {
		return 0, err
	}
	defer reply.Body.Close()
	_, err = io.Copy(io.Discard, reply.Body)
	return reply.StatusCode, err
}
