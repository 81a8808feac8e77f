# The seed disk is the only source, so cloud-init asks no metadata address.
datasource_list: [NoCloud]
# The lab has set up the network and the host key.
network: {config: disabled}
ssh_deletekeys: false
ssh_genkeytypes: [ed25519]
disable_root: false
apt: {preserve_sources_list: true}
locale: false # the image has none
