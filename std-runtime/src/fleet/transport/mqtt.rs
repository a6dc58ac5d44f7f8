//! MQTT 5. A gateway publishes frames on `PREFIX/up/NAME`, and gets its answers on `PREFIX/down/NAME`.

use std::path::PathBuf;
use std::sync::mpsc::SyncSender;
use std::sync::{Arc, Weak};
use std::time::Duration;

use rumqttc::v5::mqttbytes::QoS;
use rumqttc::v5::mqttbytes::v5::{
    ConnectReturnCode, Filter, PubAckReason, RetainForwardRule, SubscribeReasonCode,
};
use rumqttc::v5::{Client, Connection, ConnectionError, Event, Incoming, MqttOptions};

use super::inbox::{Inbox, RETRY, spawn};
use super::{Packet, Transport};
use crate::base::{Error, Result};
use crate::fleet::Notes;
use crate::fleet::id::unique_number;
use crate::fleet::roster::check_gateway;

/// The most that MQTT allows. With a lower limit, one long message from anyone would end the connection.
const MAX_PACKET_LEN: u32 = 268_435_455;
const QUEUED_FRAMES: usize = 1024;
/// The name that a coordinator tries its right to publish on.
const PROBE_NAME: &str = "coordinator";

/// Where a broker is, and how to log in.
#[derive(Clone, derive_more::Debug)]
#[debug("{}://{host}:{port}", if *tls { "mqtts" } else { "mqtt" })]
#[non_exhaustive]
pub struct Broker {
    host: String,
    port: u16,
    tls: bool,
    /// What the topics start with. The default is `fedkern`.
    pub prefix: String,
    /// The user's name and password.
    pub login: Option<(String, String)>,
    /// A PEM file of the authorities to trust, in place of the system's.
    pub authorities: Option<PathBuf>,
}

impl Broker {
    /// The broker at `mqtt://HOST:PORT` or `mqtts://HOST:PORT`. The port defaults to 1883 or 8883.
    pub fn new(url: &str) -> Result<Self> {
        // The URL is not repeated, as it may hold a password.
        let bad =
            || Error::fleet("a broker's URL is mqtt://HOST:PORT or mqtts://HOST:PORT, with no user or path");
        let (tls, default_port, address) = match url.split_once("://").ok_or_else(bad)? {
            ("mqtt", address) => (false, 1883, address.trim_end_matches('/')),
            ("mqtts", address) => (true, 8883, address.trim_end_matches('/')),
            _ => return Err(bad()),
        };
        let (host, port) = match address.rsplit_once(':').filter(|_| !address.ends_with(']')) {
            Some((host, port)) => (host, port.parse().map_err(|_| bad())?),
            None => (address, default_port),
        };
        if host.is_empty() || host.contains(['@', '/', ' ']) {
            return Err(bad());
        }
        Ok(Self { host: host.into(), port, tls, prefix: "fedkern".into(), login: None, authorities: None })
    }

    fn options(&self, notes: &Notes) -> Result<MqttOptions> {
        if self.prefix.is_empty() || self.prefix.contains(['+', '#', '\0']) {
            let reason = format!("the topic {:?} must not be empty, or hold + or #", self.prefix);
            return Err(Error::fleet(reason));
        }
        let mut options = MqttOptions::new(format!("fedkern{:016x}", unique_number()), &self.host, self.port);
        let mut network = options.network_options();
        network.set_tcp_nodelay(true);
        options.set_network_options(network).set_keep_alive(Duration::from_secs(30));
        options.set_max_packet_size(Some(MAX_PACKET_LEN));
        if let Some((user, password)) = &self.login {
            options.set_credentials(user, password);
        }
        match (self.tls, &self.authorities) {
            (true, _) => drop(options.set_transport(self.encryption()?)),
            (false, Some(_)) => return Err(Error::fleet("a file of authorities needs an mqtts:// URL")),
            (false, None) if self.login.is_some() => notes("the password is sent in the clear; use mqtts://"),
            (false, None) => {}
        }
        Ok(options)
    }

    #[cfg(not(feature = "tls"))]
    fn encryption(&self) -> Result<rumqttc::Transport> {
        Err(Error::fleet("mqtts:// needs a build with the Cargo feature `tls`"))
    }

    #[cfg(feature = "tls")]
    fn encryption(&self) -> Result<rumqttc::Transport> {
        use rustls::pki_types::{CertificateDer, pem::PemObject};

        let (source, certificates) = match &self.authorities {
            None => ("the system".into(), rustls_native_certs::load_native_certs().certs),
            Some(path) => {
                let pem = std::fs::read(path).map_err(Error::file("read", path))?;
                (path.display().to_string(), CertificateDer::pem_slice_iter(&pem).flatten().collect())
            }
        };
        let mut roots = rustls::RootCertStore::empty();
        if roots.add_parsable_certificates(certificates).0 == 0 {
            return Err(Error::fleet(format_args!("{source} holds no certificate in PEM form")));
        }
        #[allow(
            deprecated,
            reason = "it has no post-quantum key exchange, but builds in seconds on a small device"
        )]
        let provider = rustls::crypto::ring::default_provider();
        let config = rustls::ClientConfig::builder_with_provider(provider.into())
            .with_safe_default_protocol_versions()
            .map_err(Error::link)?
            .with_root_certificates(roots);
        Ok(rumqttc::Transport::tls_with_config(config.with_no_client_auth().into()))
    }
}

/// A connection to a broker, which is made again whenever it is lost.
///
/// It fails if the broker refuses its login or its topic, or shows a certificate that is not trusted.
#[derive(derive_more::Debug)]
#[debug("Mqtt {{ outward: {outward:?}, .. }}")]
pub struct Mqtt {
    client: Client,
    inbox: Inbox<Result<Packet>>,
    /// The start of the topics to publish on.
    outward: String,
    /// Whose topic to publish on.
    name: String,
    /// Its end tells the listening thread to stop.
    _alive: Arc<()>,
}

struct Listener {
    client: Client,
    broker: String,
    /// The start of the topics to hear.
    inward: String,
    filter: String,
    probe: String,
    packets: SyncSender<Result<Packet>>,
    alive: Weak<()>,
    notes: Notes,
}

impl Mqtt {
    /// A coordinator's, which hears every gateway.
    pub fn coordinator(broker: &Broker, notes: Notes) -> Result<Self> {
        Self::connect(broker, ["up", "+"], ["down", PROBE_NAME], notes)
    }

    /// That of a device or a gateway of that name.
    pub fn gateway(broker: &Broker, name: &str, notes: Notes) -> Result<Self> {
        check_gateway(name).map_err(Error::fleet)?;
        if name.contains(['/', '+', '#']) {
            return Err(Error::fleet(format_args!("the name {name:?} must be a word without /, + or #")));
        }
        Self::connect(broker, ["down", name], ["up", name], notes)
    }

    fn connect(
        broker: &Broker,
        [hears, whose]: [&str; 2],
        [says, name]: [&str; 2],
        notes: Notes,
    ) -> Result<Self> {
        let (client, connection) = Client::new(broker.options(&notes)?, QUEUED_FRAMES);
        let [inward, outward] = [hears, says].map(|way| format!("{}/{way}/", broker.prefix));
        let (packets, inbox) = Inbox::new();
        let alive = Arc::new(());
        let listener = Listener {
            client: client.clone(),
            broker: format!("{broker:?}"),
            filter: format!("{inward}{whose}"),
            probe: format!("{outward}{name}"),
            inward,
            packets,
            alive: Arc::downgrade(&alive),
            notes,
        };
        spawn("mqtt", move || {
            if let Err(reason) = listener.run(connection) {
                let _ =
                    listener.packets.send(Err(Error::link(format_args!("{}: {reason}", listener.broker))));
            }
        })?;
        Ok(Self { client, inbox, outward, name: name.into(), _alive: alive })
    }
}

impl Transport for Mqtt {
    fn now(&self) -> u64 {
        self.inbox.now()
    }

    fn receive(&mut self, until: u64) -> Result<Option<Packet>> {
        Ok(self.inbox.next(until)?.transpose()?.inspect(|packet| self.name.clone_from(&packet.gateway)))
    }

    fn send(&mut self, frame: &[u8]) -> Result<()> {
        // While the broker is away the queue fills. A frame that is dropped is asked for again.
        let topic = format!("{}{}", self.outward, self.name);
        let _ = self.client.try_publish(topic, QoS::AtMostOnce, false, frame.to_vec());
        Ok(())
    }
}

impl Listener {
    /// Runs until the transport is dropped, or gives the reason why trying again is of no use.
    fn run(&self, mut connection: Connection) -> Result<(), String> {
        let mut has_complained = false;
        let mut must_subscribe = false;
        for event in connection.iter().take_while(|_| self.alive.strong_count() > 0) {
            match event {
                Ok(Event::Incoming(Incoming::ConnAck(_))) => {
                    if std::mem::take(&mut has_complained) {
                        (self.notes)(&format!("connected to {}", self.broker));
                    }
                    must_subscribe = true;
                }
                Ok(Event::Incoming(packet)) => self.take(packet)?,
                Ok(Event::Outgoing(_)) => {}
                Err(error) => {
                    refusal(&error).map_or(Ok(()), Err)?;
                    if !std::mem::replace(&mut has_complained, true) {
                        (self.notes)(&format!("no connection to {} ({error}); trying again", self.broker));
                    }
                    std::thread::sleep(RETRY);
                }
            }
            must_subscribe = must_subscribe && !self.subscribe();
        }
        Ok(())
    }

    /// Fails while the queue is full.
    fn subscribe(&self) -> bool {
        let mut filter = Filter::new(&self.filter, QoS::AtMostOnce);
        filter.retain_forward_rule = RetainForwardRule::Never;
        // A broker drops a forbidden frame in silence, but answers this empty message.
        self.client.try_subscribe_many([filter]).is_ok()
            && self.client.try_publish(&self.probe, QoS::AtLeastOnce, false, Vec::new()).is_ok()
    }

    fn take(&self, packet: Incoming) -> Result<(), String> {
        match packet {
            Incoming::Publish(publish) if publish.payload.len() <= u16::MAX.into() => {
                let name =
                    str::from_utf8(&publish.topic).ok().and_then(|topic| topic.strip_prefix(&self.inward));
                if let Some(name) = name {
                    let _ = self.packets.try_send(Ok(Packet::new(name, &publish.payload[..])));
                }
            }
            Incoming::PubAck(ack)
                if matches!(ack.reason, PubAckReason::NotAuthorized | PubAckReason::TopicNameInvalid) =>
            {
                return Err(format!("the broker does not let this user publish on {}", self.probe));
            }
            Incoming::SubAck(ack) if !matches!(ack.return_codes[..], [SubscribeReasonCode::Success(_)]) => {
                return Err(format!("the broker does not let this user subscribe to {}", self.filter));
            }
            _ => {}
        }
        Ok(())
    }
}

fn refusal(error: &ConnectionError) -> Option<String> {
    use ConnectReturnCode::{BadUserNamePassword, Banned, NotAuthorized};
    match error {
        ConnectionError::ConnectionRefused(BadUserNamePassword | NotAuthorized | Banned) => {
            Some("the broker refused the user name or the password".into())
        }
        #[cfg(feature = "tls")]
        ConnectionError::Tls(rumqttc::TlsError::Io(cause)) => match cause.get_ref()?.downcast_ref()? {
            cause @ rustls::Error::InvalidCertificate(_) => {
                Some(format!("the broker's certificate is not trusted ({cause})"))
            }
            _ => None,
        },
        #[cfg(feature = "tls")]
        ConnectionError::Tls(cause) => Some(cause.to_string()),
        _ => None,
    }
}
