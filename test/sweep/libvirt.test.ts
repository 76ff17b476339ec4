import { libvirtSite } from "../sites/libvirt";
import { needs } from "../support/needs";
import { sweepShare } from "./share";

sweepShare("real libvirt", libvirtSite, { cases: 12, histories: 2 }, needs("libvirt"));
