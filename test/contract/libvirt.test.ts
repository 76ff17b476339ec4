import { libvirtSite } from "../sites/libvirt";
import { needs } from "../support/needs";
import { contractSuite } from "./suite";

contractSuite("real libvirt", libvirtSite, needs("libvirt"));
