# Bakes spot-agent and a config into a Debian image.
#
#   packer init .
#   packer build -var project=PROJECT -var package=../../dist/spot-agent_0.1.0_amd64.deb .

packer {
  required_plugins {
    googlecompute = {
      source  = "github.com/hashicorp/googlecompute"
      version = "~> 1.1"
    }
  }
}

variable "project" {
  type = string
}

variable "zone" {
  type    = string
  default = "us-central1-a"
}

variable "package" {
  type        = string
  description = "The .deb that make package wrote"
}

variable "config" {
  type        = string
  description = "The agent's config.yaml"
  default     = "../config.yaml"
}

source "googlecompute" "debian" {
  project_id          = var.project
  zone                = var.zone
  source_image_family = "debian-12"
  image_name          = "spot-agent-{{timestamp}}"
  image_family        = "spot-agent"
  ssh_username        = "packer"
}

build {
  sources = ["source.googlecompute.debian"]

  provisioner "file" {
    source      = var.package
    destination = "/tmp/spot-agent.deb"
  }

  provisioner "file" {
    source      = var.config
    destination = "/tmp/config.yaml"
  }

  # Install your workload here.

  provisioner "shell" {
    inline = [
      "sudo dpkg -i /tmp/spot-agent.deb",
      "sudo install -m 644 /tmp/config.yaml /etc/spot-agent/config.yaml",
      "sudo spot-agent check",
      "rm /tmp/spot-agent.deb /tmp/config.yaml",
    ]
  }
}
