"""What OpenSSL, strongSwan, Windows and Cisco call the attributes of a distinguished name."""

from cryptography.x509 import ObjectIdentifier

# Under each arc: an attribute's last number, and its names. We print the first name.
_ARCS = {
    "2.5.4": """3 CN commonName, 4 SN surname, 5 serialNumber SER, 6 C countryName country,
        7 L localityName locality, 8 ST stateOrProvinceName S SP state, 9 street streetAddress,
        10 O organizationName organization, 11 OU organizationalUnitName, 12 title T, 13 description D,
        14 searchGuide, 15 businessCategory, 16 postalAddress, 17 postalCode, 18 postOfficeBox POBox,
        19 physicalDeliveryOfficeName, 20 telephoneNumber Phone, 21 telexNumber, 22 teletexTerminalIdentifier,
        23 facsimileTelephoneNumber, 24 x121Address X21Address,
        25 internationaliSDNNumber, 26 registeredAddress, 27 destinationIndicator,
        28 preferredDeliveryMethod, 29 presentationAddress, 30 supportedApplicationContext, 31 member, 32 owner,
        33 roleOccupant, 34 seeAlso, 35 userPassword, 36 userCertificate, 37 cACertificate,
        38 authorityRevocationList, 39 certificateRevocationList, 40 crossCertificatePair, 41 name N,
        42 GN givenName G, 43 initials I, 44 generationQualifier GENQ, 45 x500UniqueIdentifier ID,
        46 dnQualifier DNQ, 47 enhancedSearchGuide, 48 protocolInformation, 49 distinguishedName, 50 uniqueMember,
        51 houseIdentifier, 52 supportedAlgorithms, 53 deltaRevocationList, 54 dmdName, 65 pseudonym, 72 role,
        97 organizationIdentifier, 98 c3 countryCode3c, 99 n3 countryCode3n, 100 dnsName""",
    "1.2.840.113549.1.9": """1 E emailAddress email EA, 2 unstructuredName UN UNAME hostname, 3 contentType,
        4 messageDigest, 5 signingTime, 6 countersignature, 7 challengePassword, 8 unstructuredAddress UA ipaddress,
        9 extendedCertificateAttributes, 20 friendlyName, 21 localKeyID""",
    "0.9.2342.19200300.100.1": """1 UID userId, 2 textEncodedORAddress, 3 mail rfc822Mailbox, 4 info,
        5 favouriteDrink, 6 roomNumber, 7 photo, 8 userClass, 9 host, 10 manager, 11 documentIdentifier,
        12 documentTitle, 13 documentVersion, 14 documentAuthor, 15 documentLocation, 20 homeTelephoneNumber,
        21 secretary, 22 otherMailbox, 23 lastModifiedTime, 24 lastModifiedBy, 25 DC domainComponent, 26 aRecord,
        27 pilotAttributeType27, 28 mXRecord, 29 nSRecord, 30 sOARecord, 31 cNAMERecord, 37 associatedDomain,
        38 associatedName, 39 homePostalAddress, 40 personalTitle, 41 mobileTelephoneNumber,
        42 pagerTelephoneNumber, 43 friendlyCountryName, 44 uniqueIdentifier, 45 organizationalStatus,
        46 janetMailbox, 47 mailPreferenceOption, 48 buildingName, 49 dSAQuality, 50 singleLevelQuality,
        51 subtreeMinimumQuality, 52 subtreeMaximumQuality, 53 personalSignature, 54 dITRedirect, 55 audio,
        56 documentPublisher""",
    "1.3.6.1.4.1.311.60.2.1": """1 jurisdictionL jurisdictionLocalityName,
        2 jurisdictionST jurisdictionStateOrProvinceName, 3 jurisdictionC jurisdictionCountryName""",
    "1.3.6.1.5.5.7.9": """1 id-pda-dateOfBirth, 2 id-pda-placeOfBirth, 3 id-pda-gender,
        4 id-pda-countryOfCitizenship, 5 id-pda-countryOfResidence""",
    "1.2.643.100": "1 OGRN, 3 SNILS, 5 OGRNIP",
    "1.2.643.3.131.1": "1 INN",
    "2.16.840.1.113730.3.1": "3 employeeNumber EN",
    "0.2.262.1.10.7": "20 ND",
    "1.3.6.1.4.1.1201.1.1.2.2": "75 TCGID",
}
_ENTRIES = {
    ObjectIdentifier(f"{arc}.{number}"): names
    for arc, entries in _ARCS.items()
    for number, *names in map(str.split, entries.split(","))
}
NAMES = {oid: names[0] for oid, names in _ENTRIES.items()}
OIDS = {name.lower(): oid for oid, names in _ENTRIES.items() for name in names}
