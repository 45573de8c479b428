# Bakes spot-agent and a config into a Debian image.
#
#   packer init .
#   packer build -var project=PROJECT -var package=../../dist/spot-agent_0.2.0_amd64.deb .
#
# Add -var-file=fleet.pkrvars.hcl for the image that ../terraform runs.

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

variable "image_family" {
  type    = string
  default = "spot-agent"
}

source "googlecompute" "debian" {
  project_id          = var.project
  zone                = var.zone
  source_image_family = "debian-12"
  image_name          = "${var.image_family}-{{timestamp}}"
  image_family        = var.image_family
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
      # The VM that bakes the image has none of the attributes of those that will run it.
      "sudo spot-agent check --offline",
      # Nor may they take the package's own config for their last good one.
      "sudo systemctl stop spot-agent",
      "sudo rm -rf /var/lib/spot-agent",
      "rm /tmp/spot-agent.deb /tmp/config.yaml",
    ]
  }
}
