// Command pause is all that the lab's sandbox image holds. It waits to be stopped.
package main

import (
	"fmt"
	"os"
	"os/signal"
	"slices"
	"syscall"
)

func main() {
	// kubeadm's upgrade check runs this as a Job, and expects it to end.
	if slices.Contains(os.Args[1:], "-v") {
		fmt.Println("pause")
		return
	}
	stop := make(chan os.Signal, 1)
	signal.Notify(stop, os.Interrupt, syscall.SIGTERM)
	<-stop
}
